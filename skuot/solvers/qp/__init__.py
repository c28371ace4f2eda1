"""The convex programs that interpolate a potential."""
