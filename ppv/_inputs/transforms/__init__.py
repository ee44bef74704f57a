"""Functions of the outcome, and their moments under a distribution."""
