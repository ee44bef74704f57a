"""The target's graph at the levels that are asked for, given the fit."""
