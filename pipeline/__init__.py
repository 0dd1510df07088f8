"""Find the groups that a classifier fails on, and repair it with Bitrate-Constrained DRO."""
