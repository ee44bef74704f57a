"""Models as people write them, each with a prediction worked out in NumPy. See `runner`."""
