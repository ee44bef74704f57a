"""The model as it was fitted: its graph, its axes, its data and its draws."""
