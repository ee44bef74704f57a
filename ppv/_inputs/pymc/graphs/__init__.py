"""What is known of PyTensor's graphs, and running one for many draws at once."""
