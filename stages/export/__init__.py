"""Writes a finished model for use without this package."""
