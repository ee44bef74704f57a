"""Poisson models for counts, after Krnjajić and Draper."""
