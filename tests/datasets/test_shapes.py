import numpy as np
from numpy.testing import assert_allclose

from skuot.datasets import fetch_shapes


def test_samples_follow_the_ink(data_home):
    from matplotlib.image import imread

    data = fetch_shapes(20_000, random_state=0, data_home=data_home)
    for points, name in ((data.source, "a"), (data.target, "b")):
        image = imread(f"{data_home}/feydy_shapes/density_{name}.png")
        ink = 1 - np.atleast_3d(image)[..., 0]
        rows, columns = (np.indices(ink.shape).T + 0.5).T / np.reshape(
            ink.shape, (2, 1, 1)
        )
        centre = [np.average(place, weights=ink) for place in (columns, 1 - rows)]
        assert_allclose(points.mean(axis=0), centre, atol=0.005)
