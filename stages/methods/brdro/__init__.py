"""Bitrate-Constrained DRO: its adversaries and solvers."""
