"""Estimators on plain arrays. Nothing here knows of labels, files or PyMC."""
