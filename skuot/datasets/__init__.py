"""Generated problems with a known answer, and published data."""

from skuot.datasets.cytometry import fetch_cytometry
from skuot.datasets.known_maps import make_cone_transport, make_transport

__all__ = ["fetch_cytometry", "make_cone_transport", "make_transport"]
