"""The public verbs, each on a short page."""
