"""The semi-dual without smoothing, with a certified gap."""
