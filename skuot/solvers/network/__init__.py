"""The semi-dual over input-convex networks."""
