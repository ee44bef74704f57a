"""A planned study, read from the graph of a PyMC model."""
