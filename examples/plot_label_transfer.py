"""
Label one laboratory's cells from another's
===========================================

Stanford's T cells are labelled, and Yale's are not. A nearest-neighbour classifier gets
the common types right, but misses the rare ones. :class:`~skuot.TransportClassifier`
also learns from the unlabelled cells, and finds more of them.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import recall_score
from sklearn.neighbors import KNeighborsClassifier

from skuot import TransportClassifier
from skuot.datasets import fetch_cytometry

data = fetch_cytometry()
stanford, labels = data.target, data.target_labels
yale, hidden = data.source, data.source_labels

X, y = np.vstack([stanford, yale]), np.r_[labels, np.full(len(yale), -1)]
classifier = TransportClassifier().fit(X, y)
guesses = {
    "15 neighbours": KNeighborsClassifier(15).fit(stanford, labels).predict(yale),
    "TransportClassifier": classifier.predict(yale),
}

# %%
# Yale's own labels serve only to judge the result.
figure, (cells, bars) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
across, up = (data.feature_names.index(name) for name in ("CCR7", "CD45RA"))
types = guesses["TransportClassifier"]
cells.scatter(yale[:, across], yale[:, up], 1, types, cmap="tab10")
cells.set(xlabel="CCR7", ylabel="CD45RA", title="Yale's cells, by predicted type")

counts = np.bincount(hidden)[1:]
order = np.argsort(-counts)
for offset, (name, guess) in zip((-0.2, 0.2), guesses.items(), strict=True):
    found = recall_score(hidden, guess, average=None)[order]
    label = f"{name}: {np.mean(guess == hidden):.1%} of all cells"
    bars.bar(np.arange(10) + offset, found, 0.4, label=label)
bars.set_xticks(np.arange(10), counts[order])
bars.set(xlabel="Cells of the type", ylabel="Share labelled correctly", ylim=(0, 1.2))
bars.legend(loc="upper right")
plt.show()
