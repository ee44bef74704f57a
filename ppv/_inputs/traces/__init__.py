"""Traces and tables of draws, from any sampler."""
