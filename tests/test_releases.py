"""Fits stored by each release still open, and give what they gave.

``python -m tests.test_releases`` writes those of the current version.
"""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import skuot
from tests.catalogue import BY_NAME, ENTRIES, GRAVITY, MAP

FOLDER = Path(__file__).with_name("releases")
LOADERS = {
    ".pickle": lambda file: pickle.loads(file.read_bytes()),
    ".joblib": joblib.load,
}
FILES = sorted(FOLDER.iterdir())


def test_every_release_is_stored_both_ways():
    assert {"0.1.0.pickle", "0.1.0.joblib"} <= {file.name for file in FILES}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_old_fits_give_the_same(file):
    for name, (model, data, expected) in LOADERS[file.suffix](file).items():
        entry = BY_NAME[name]
        found = entry.results(model, data)
        for method, value in expected.items():
            tolerance = entry.accuracy * np.abs(value).max(initial=0)
            label = f"{name}: {method}"
            assert_allclose(found[method], value, atol=tolerance, err_msg=label)
        assert model.get_params().keys() == entry.template.get_params().keys()
        assert model.fit(*data) is model


if __name__ == "__main__":
    fits = {}
    for entry in ENTRIES:
        data = entry.draw({MAP: 12, GRAVITY: 16}.get(entry.family, 30), 2, 0)
        model = entry.new().fit(*data)
        fits[entry.name] = model, tuple(data), entry.results(model, data)
    (FOLDER / f"{skuot.__version__}.pickle").write_bytes(pickle.dumps(fits, protocol=5))
    joblib.dump(fits, FOLDER / f"{skuot.__version__}.joblib", compress=3)
