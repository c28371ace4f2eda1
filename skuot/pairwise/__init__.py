"""Reductions of S_ij = u_i·v_j + b_j that never hold the whole of S.

``stream`` holds the plain operations, with one module a device behind it.
``sweeper`` serves solvers that repeat them while only b changes.
"""

from skuot.pairwise.select import nearest, top_k
from skuot.pairwise.stream import DEVICES, open_stream, softmax_rows, usable_device
from skuot.pairwise.sweeper import Sweep, Sweeper

__all__ = [
    "DEVICES",
    "Sweep",
    "Sweeper",
    "nearest",
    "open_stream",
    "softmax_rows",
    "top_k",
    "usable_device",
]
