"""Averages over the links and the variables of a generalised linear model."""
