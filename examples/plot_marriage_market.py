"""
Who marries, and who stays single
=================================

Choo and Siow's model of US marriages by age, and the market that it predicts if there
were a tenth fewer men under 26.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skuot import InverseOT
from skuot.datasets import fetch_marriage_by_age

data = fetch_marriage_by_age(n_ages=25)


def features(man, woman):
    """The gap in age, and how keen each side is to marry at each age."""
    man, woman = man[:, 0], woman[:, 0]
    columns = {"gap, less 2 years": abs(man - woman - 2)}
    for side, age in ("his", man), ("her", woman):
        columns[f"{side} age"] = age
        for knot in 18, 21, 25:
            columns[f"{side} years past {knot}"] = (age - knot).clip(0)
    return pd.DataFrame(columns)


model = InverseOT(alpha=0, basis=features, unmatched="choo-siow")
print(model.fit(data.men, data.women, data.counts).summary())

ages = pd.DataFrame({"age": np.arange(16, 41)})
men, women = (data.counts.groupby(side.age).sum() for side in (data.men, data.women))
fitted = model.equilibrium(ages, ages, men.to_numpy(), women.to_numpy())
fewer = np.where(men.index < 26, 0.9, 1) * men.to_numpy()
scarce = model.equilibrium(ages, ages, fewer, women.to_numpy())

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
couples = data.counts[:625].to_numpy().reshape(25, 25)
for name, axis, before, after in ("men", 1, men, fewer), ("women", 0, women, women):
    rate = fitted.matches.sum(axis) / before
    (line,) = left.plot(ages.age, 100 * rate, label=name)
    left.plot(ages.age, 100 * couples.sum(axis) / before, "o", color=line.get_color())
    right.plot(ages.age, 100 * (scarce.matches.sum(axis) / after / rate - 1))
left.set(xlabel="age", ylabel="% who marry", title="Observed (dots) and fitted")
right.axhline(0, color="grey")
right.set(xlabel="age", ylabel="% change in that rate", title="With fewer young men")
left.legend()
plt.show()
