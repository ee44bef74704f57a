"""Estimates, ledgers and blocks, on plain arrays. Nothing here knows of labels or of PyMC."""
