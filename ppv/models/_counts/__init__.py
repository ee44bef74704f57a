"""Poisson models that differ in G, the distribution of the units' log rates.

G is a point in the fixed-effects Poisson (FEP), a normal in the random-effects Poisson (REP), and
of any shape in the Dirichlet-process mixture of Poissons (DPMP).
"""
