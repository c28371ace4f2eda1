"""The semi-dual over sums of rounded cones."""
