"""The Fenchel-Young loss of a linear cost, and the inference that follows from it.

``loss`` is shared by all the inverse estimators. It reaches the pairs through an
*interaction*: ``factorised``, ``blocks``, ``table`` or ``snapshots``.
"""
