"""Time the radial and network models' fit and transform.

Usage: MODEL d n,n,...
"""

import resource
import sys
from time import perf_counter

from skuot import SemiDualUOT
from skuot.datasets import make_transport
from skuot.metrics import map_error

model, d = SemiDualUOT(model=sys.argv[1]), int(sys.argv[2])
for row, n in enumerate([100, *map(int, sys.argv[3].split(","))]):
    data = make_transport(2 * n, d, n_target=n, random_state=5)
    X, new, start = data.source[:n], data.source[n:], perf_counter()
    model.fit(X, data.target)
    fitted, images, moved = perf_counter(), model.transform(new), perf_counter()
    if row:  # The first compiles.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"n={n}: fit {fitted - start:.2f} s in {model.n_iter_} steps, transform "
            f"{moved - fitted:.3f} s, {peak:.0f} MB, "
            f"error {map_error(data.transport(new), images):.3g}",
            flush=True,
        )
