"""Generated problems with a known answer, and published data."""

from skuot.datasets.cells import fetch_blood_cells, fetch_cell_lines
from skuot.datasets.cytometry import fetch_cytometry
from skuot.datasets.known_maps import make_cone_transport, make_transport
from skuot.datasets.matches import (
    fetch_marriage,
    fetch_marriage_by_age,
    make_gaussian_matches,
)
from skuot.datasets.office import fetch_office_caltech
from skuot.datasets.shapes import fetch_shapes
from skuot.datasets.snapshots import (
    fetch_embryoid,
    fetch_emt,
    fetch_gene_network,
    fetch_haematopoiesis,
    make_branching,
    make_gradient_flow,
)
from skuot.datasets.trade import fetch_trade, fetch_trade_agreements

__all__ = [
    "fetch_blood_cells",
    "fetch_cell_lines",
    "fetch_cytometry",
    "fetch_embryoid",
    "fetch_emt",
    "fetch_gene_network",
    "fetch_haematopoiesis",
    "fetch_marriage",
    "fetch_marriage_by_age",
    "fetch_office_caltech",
    "fetch_shapes",
    "fetch_trade",
    "fetch_trade_agreements",
    "make_branching",
    "make_cone_transport",
    "make_gaussian_matches",
    "make_gradient_flow",
    "make_transport",
]
