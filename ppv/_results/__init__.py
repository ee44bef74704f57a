"""Results: their datasets, tables and reprs."""
