"""The Dirichlet-process sampler. A sweep costs by distinct counts, not by observations.

Read `sweep` first: it calls the steps in `gibbs`, and the Metropolis moves in `moves`.
"""
