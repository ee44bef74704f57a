"""What the steps of `by` reveal about a model's prediction."""
