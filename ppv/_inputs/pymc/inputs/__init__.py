"""Uncertain entries of `new_data`, as more random parts of a prediction."""
