"""The variance of a random row in new groups, for each draw of the parameters."""
