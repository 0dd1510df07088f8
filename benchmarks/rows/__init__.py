"""The rows of `benchmarks.speed`. Each times the product and its baseline, and compares their answers."""
