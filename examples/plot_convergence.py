"""
How fast the solvers converge
=============================

Sinkhorn's iterations are extrapolated, and a small ε is reached through larger ones:
each jump in a curve starts a new stage. On the right, three solvers reach the same
sparse cost, though an iteration of the second holds a whole inner solve.
"""

import matplotlib.pyplot as plt

from skuot import InverseOT, SinkhornUOT
from skuot.datasets import make_gaussian_matches, make_transport
from skuot.plotting import ConvergenceDisplay

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
data = make_transport(2000, random_state=0)
for epsilon in 0.3, 0.03, 0.003:
    model = SinkhornUOT(epsilon).fit(data.source, data.target)
    ConvergenceDisplay.from_estimator(model, name=f"ε = {epsilon}", ax=left)
left.set_title("SinkhornUOT")

X, y, _ = make_gaussian_matches(1000, 5, random_state=0)
for solver in "sista", "proximal-gradient", "lbfgs":
    model = InverseOT(solver=solver).fit(X, y)
    ConvergenceDisplay.from_estimator(model, name=solver, ax=right)
right.set_title("InverseOT")
plt.show()
