"""The reasons not to trust an estimate, each beside its advice."""
