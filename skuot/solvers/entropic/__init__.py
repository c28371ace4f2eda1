"""Sinkhorn, and the smoothed semi-dual."""
