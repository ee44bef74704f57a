"""Timings against peers, side by side. Run `python -m benchmarks`."""
