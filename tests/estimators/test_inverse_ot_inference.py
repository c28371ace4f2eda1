import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skuot import InverseOT
from skuot.datasets import fetch_marriage, make_gaussian_matches

# Dupuy and Galichon (2014), Tables 3 and 4.
TABLE_3 = """
 .56*  .02  -.08   .02  -.04  -.01  -.03  -.04   .05  -.02
 .01   .18*  .04  -.01  -.04   .05   .02   .02   .02   .02
-.05   .05   .21*  .01   .06   .00  -.04   .04  -.01  -.01
-.07   .00  -.06   .14* -.04   .05  -.04   .04   .02   .00
-.06  -.03   .07   .00   .14*  .07   .04   .06  -.02  -.01
 .01  -.02   .05   .02  -.06   .02  -.02  -.01  -.03  -.05
 .00   .01  -.08   .02   .13* -.14*  .02   .11  -.09  -.04
 .03   .00   .12*  .04   .21*  .05  -.03  -.04   .08   .01
 .02   .00   .00   .01  -.11*  .11* -.04   .03  -.09   .01
 .00   .02  -.03   .02   .01  -.01  -.01  -.05   .05   .11*
""".split()  # noqa: SIM905
TABLE_4 = [27.98, 16.60, 14.20, 10.07, 9.18, 8.51, 6.24, 4.14, 2.09, 0.99]


def test_the_published_marriage_tables(data_home):
    data = fetch_marriage(data_home=data_home)
    X, y = ((side - side.mean()) / side.std() for side in (data.husbands, data.wives))
    model = InverseOT(0).fit(X, y)
    published = [float(entry.rstrip("*")) for entry in TABLE_3]
    assert_allclose(model.affinity_.ravel(), published, rtol=0, atol=0.006)
    assert_allclose(100 * model.saliency().shares, TABLE_4, rtol=0, atol=0.006)
    assert (model.summary().table.p[["*" in entry for entry in TABLE_3]] < 0.05).all()
    raw = InverseOT(0).fit(data.husbands, data.wives)
    assert_allclose(raw.saliency().shares, model.saliency().shares, atol=1e-6)


@pytest.mark.parametrize(
    "basis", ["bilinear", "squared-difference", "absolute-difference"]
)
def test_the_sandwich_is_the_infinitesimal_jackknife(basis):
    X, y, _ = make_gaussian_matches(25, coef=[[-0.6, 0.2], [0, -0.4]], random_state=0)
    model = InverseOT(0, basis=basis, robust=True, tol=1e-11)
    centre, stderr = model.fit(X, y).coef_, model.stderr_
    slopes = [
        (model.fit(X, y, 1 + 1e-5 * row).coef_ - centre) / 1e-5 for row in np.eye(25)
    ]
    assert_allclose(stderr, np.linalg.norm(slopes, axis=0), rtol=1e-3)


def test_the_rank_test_and_saliency_find_the_indices():
    coef = -np.outer([0.6, 0.8, 0], [0, 1, 0, 0])
    X, y, _ = make_gaussian_matches(6000, coef=coef, random_state=0)
    model = InverseOT(0).fit(X * [1, 100, 1], y)
    tests, saliency = model.rank_test(), model.saliency()
    assert list(tests.df) == [12, 6, 2]
    assert_array_equal(tests.p < 0.01, [True, False, False])
    assert_allclose(saliency.source_loadings[0], [0.6, 0.8, 0], atol=0.08)
    assert_allclose(saliency.target_loadings[0], [0, 1, 0, 0], atol=0.08)


def test_with_one_trait_the_rank_test_is_the_z_test():
    X, y, _ = make_gaussian_matches(100, coef=[[0.2]], random_state=0)
    model = InverseOT(0).fit(X, y)
    assert_allclose(model.rank_test().p, model.summary().table.p)


def test_a_penalised_fit_shows_no_errors_but_offers_a_refit():
    X, y, _ = make_gaussian_matches(500, coef=[[-1, 0], [0, 0]], random_state=0)
    model = InverseOT().fit(X, y)
    with pytest.raises(AttributeError, match="refit"):
        _ = model.stderr_
    with pytest.raises(ValueError, match="alpha=0"):
        model.rank_test()
    assert list(model.summary().table) == ["coef"]
    refit, alone = model.summary(refit=True), InverseOT(0).fit(X[:, :1], y[:, :1])
    assert_allclose(refit.table, alone.summary().table, rtol=1e-4, atol=1e-12)
    assert "selection as given" in " ".join(str(refit).split())
    assert "(none)" in str(InverseOT(9).fit(X, y).summary(refit=True))
    with pytest.raises(ValueError, match="selects a rank"):
        InverseOT(penalty="nuclear").fit(X, y).summary(refit=True)


def test_names_appear_and_stay_text():
    X, y, _ = make_gaussian_matches(100, (2, 1), random_state=0)
    X, y = pd.DataFrame(X, columns=["<b>age", "wage"]), pd.Series(y[:, 0], name="size")
    summary = InverseOT(0).fit(X, y).summary()
    assert list(summary.table.index) == [("<b>age", "size"), ("wage", "size")]
    assert "<b>age" in str(summary)
    assert "&lt;b&gt;age" in summary._repr_html_()
    assert "<b>age" not in summary._repr_html_()
