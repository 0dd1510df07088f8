"""The baselines: what a competent user would write without this package. None of them imports it."""
