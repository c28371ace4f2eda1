"""
What trade agreements do
========================

The effect of regional trade agreements on trade between 69 countries, with an effect
for each pair; and what each country would lose without them, once prices adjust.
These are the models of the WTO's Advanced Guide to Trade Policy Analysis.
"""

import matplotlib.pyplot as plt
import numpy as np

from skuot import GravityOT, compare_models
from skuot.datasets import fetch_trade_agreements

trade = fetch_trade_agreements()
X, y = trade.data, trade.target
borders = {f"border_{t}": X.international * (X.year == t) for t in range(1986, 2006, 4)}
X = X.assign(**borders)
lags = ["rta", "rta_lag4", "rta_lag8", "rta_lag12"]
models = {
    name: GravityOT(
        origin=["exporter", "year"],
        destination=["importer", "year"],
        features=features,
        effects="pair",
        cluster="pair",
    ).fit(X, y)
    for name, features in (
        ("at once", ["rta"]),
        ("phased in", lags),
        ("with falling borders", [*lags, *borders]),
    )
}
print(compare_models(models, negate=True))

# %%
# An agreement's total effect is a sum of coefficients. Half of it turns out to be the
# general fall in the cost of crossing borders.

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
for name in "phased in", "with falling borders":
    sums = [dict.fromkeys(lags[:k], -1) for k in range(1, 5)]
    table = models[name].linear_combination(sums).table
    left.plot([0, 4, 8, 12], 100 * np.expm1(table.coef), "o-", label=name)
    bounds = 100 * np.expm1(table.low), 100 * np.expm1(table.high)
    left.fill_between([0, 4, 8, 12], *bounds, alpha=0.2)
left.set(xlabel="years in force", ylabel="% more trade", title="With 95% intervals")
left.legend()

without = X.assign(**dict.fromkeys(lags, 0))
changes = models["with falling borders"].equilibrium(without, elasticity=7)
changes.xs(2006, level="year").welfare.nsmallest(12).plot.bar(ax=right, rot=0)
right.set(xlabel="", ylabel="% of real income", title="2006 with no agreements")
plt.show()
