"""Convex programs: those that interpolate a potential, and exact transport."""
