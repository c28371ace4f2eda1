"""
What a border is worth
======================

A gravity model of world trade, and where Canada's exports would go if it shared
neither a border nor a language with the United States, every country's totals held.
"""

import matplotlib.pyplot as plt

from skuot import GravityOT
from skuot.datasets import fetch_trade

trade = fetch_trade()
X, y = trade.data, trade.target
model = GravityOT(
    origin=["exporter", "year"], destination=["importer", "year"], cluster="pair"
).fit(X, y)
print(model.summary())

apart = X.copy()
neighbours = X.exporter.isin(["CAN", "USA"]) & X.importer.isin(["CAN", "USA"])
apart.loc[neighbours, ["contiguous", "common_language"]] = 0
flows = X.assign(
    observed=y, fitted=model.predict(X), counterfactual=model.predict(apart)
)
canada = flows.query("exporter == 'CAN' and year == 2006").set_index("importer")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
left.errorbar(model.coef_, model.cost_features_, xerr=1.96 * model.stderr_, fmt="o")
left.axvline(0, color="grey")
left.set(xlabel="cost, with its 95% interval", title="The cost of trade")
shown = canada.nlargest(7, "fitted")[["observed", "fitted", "counterfactual"]]
(100 * shown / canada.observed.sum()).plot.bar(ax=right, rot=0)
right.set(ylabel="% of exports", title="Canada's exports in 2006")
plt.show()
