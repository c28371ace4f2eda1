"""The scikit-learn estimators: thin classes that assemble a problem and a solver."""
