"""Groups, and accuracy by group."""
