"""Minimisers of the loss of a cost plus a penalty."""
