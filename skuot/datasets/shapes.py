"""Two planar shapes, sampled from images of their densities."""

import os
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Bunch, check_random_state

from skuot._sklearn import Interval, validate_params
from skuot._typing import Array
from skuot.datasets._files import RemoteFile

_CHECKSUMS = {
    "density_a": "a01a479adbd032bc4a61333fe18ae35e3b98dd1c52b4281b024064cc74827b90",
    "density_b": "3541fe893ace2afbcc43a40c5b8f85b95a4cc2c95bd2f1f32d9bf1a8438d2845",
}


@validate_params(
    {
        "n_samples": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "data_home": [str, os.PathLike, None],
    },
    prefer_skip_nested_validation=True,
)
def fetch_shapes(
    n_samples: int = 700,
    *,
    random_state: Any = None,
    data_home: str | os.PathLike[str] | None = None,
) -> Bunch:
    """Sample an ellipse (source) and a saxophone (target) in the unit square.

    The shapes are Jean Feydy's, as shipped with GeomLoss under the MIT licence. The map
    between them must jump. Reading their images needs Pillow, which comes with the
    ``plot`` extra.

    Parameters
    ----------
    n_samples : int, default=700
        The size of each sample.
    random_state : int, RandomState or None, default=None
        Seeds the samples.
    data_home : path, default=None
        Where the files are kept, and downloaded to if they are missing (3 kB). The
        default is ``SKUOT_DATA`` in the environment, or else scikit-learn's cache.

    Returns
    -------
    Bunch
        ``source`` and ``target``, each of shape (n_samples, 2).

    Examples
    --------
    >>> from skuot.datasets import fetch_shapes
    >>> fetch_shapes(random_state=0).target.shape  # doctest: +SKIP
    (700, 2)
    """
    try:
        from PIL import Image
    except ImportError as error:
        raise ImportError("fetch_shapes needs Pillow: pip install pillow.") from error
    rng = check_random_state(random_state)

    def draw(name: str) -> Array:
        path = RemoteFile(
            "feydy_shapes",
            "jeanfeydy/geomloss",
            "00e493f36bd6cc8471526e59afc07193a1926e47",
            f"examples/comparisons/data/{name}.png",
            _CHECKSUMS[name],
        ).fetch(data_home)
        with Image.open(path) as image:
            # Indexed by x and then y, with y upward.
            ink = 255.0 - np.asarray(image.convert("L"))[::-1].T
        pixels = rng.choice(ink.size, n_samples, p=ink.ravel() / ink.sum())
        corners = np.column_stack(np.unravel_index(pixels, ink.shape))
        return (corners + rng.uniform(size=corners.shape)) / ink.shape

    return Bunch(source=draw("density_a"), target=draw("density_b"))
