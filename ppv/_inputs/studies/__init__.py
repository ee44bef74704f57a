"""Data not yet collected, as a step: simulate them for each draw, and keep a few statistics."""
