"""An outcome's mean and variance, as graphs."""
