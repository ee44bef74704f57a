"""Inputs: each checks a request against one kind of fit, and gives blocks of draws."""
