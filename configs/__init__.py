"""Typed settings, presets and limits."""
