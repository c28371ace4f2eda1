"""Fits pickled by each release still open, and give what they gave.

``python -m tests.test_releases`` writes those of the current version.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skuot
from tests.catalogue import ENTRIES, GRAVITY, MAP

FOLDER = Path(__file__).with_name("releases")


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.pickle")), ids=lambda f: f.stem)
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_an_old_fit_gives_the_same(file, entry):
    fits = pickle.loads(file.read_bytes())
    if entry.name not in fits:
        pytest.skip("it is newer than that release")
    model, data, expected = fits[entry.name]
    found = entry.results(model, data)
    for name, value in expected.items():
        tolerance = entry.accuracy * np.abs(value).max(initial=0)
        assert_allclose(found[name], value, atol=tolerance, err_msg=name)
    assert model.fit(*data) is model


if __name__ == "__main__":
    fits = {}
    for entry in ENTRIES:
        data = entry.draw({MAP: 12, GRAVITY: 16}.get(entry.family, 30), 2, 0)
        model = entry.new().fit(*data)
        fits[entry.name] = model, tuple(data), entry.results(model, data)
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{skuot.__version__}.pickle").write_bytes(pickle.dumps(fits, protocol=5))
