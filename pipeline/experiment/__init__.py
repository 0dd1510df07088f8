"""`experiment`: plans a grid of the cached stages, and works it here or in jobs."""
