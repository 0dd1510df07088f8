"""One file a stage. The subfolders hold what stages are made of."""
