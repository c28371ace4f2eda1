"""Reading X and y."""
