"""Conditional means from draws: by grouping, or by regression."""
