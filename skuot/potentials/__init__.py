"""Fitted convex functions: their values, gradients and conjugates."""
