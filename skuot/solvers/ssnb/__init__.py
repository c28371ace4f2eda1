"""The smooth strongly convex nearest Brenier map."""
