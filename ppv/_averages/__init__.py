"""Averages over separately fitted models."""
