"""Reading a PyMC model: exact moments, new data and new groups."""
