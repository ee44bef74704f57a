"""Integrating or simulating what is still random in a prediction."""
