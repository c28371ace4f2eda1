"""The cost behind matched pairs."""
