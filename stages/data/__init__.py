"""Reads data sets and users' files into rows and raw inputs."""
