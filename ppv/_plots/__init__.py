"""Plots, built on arviz-plots. They read results and compute nothing."""
