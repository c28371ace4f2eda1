"""What the task estimators fit around their transport."""
