import pytest

from skuot.datasets import fetch_trade_agreements


@pytest.fixture(scope="session")
def agreements(data_home):
    return fetch_trade_agreements(data_home=data_home)
