"""The levels that a prediction asks for, among the fitted and the unseen."""
