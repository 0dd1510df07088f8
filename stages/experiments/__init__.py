"""Measures, tabulates and draws the results of an experiment's runs."""
