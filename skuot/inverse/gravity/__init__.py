"""The cost behind a table of flows."""
