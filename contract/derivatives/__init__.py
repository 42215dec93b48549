"""Derivatives of frozen calls, and their use by SciPy's solvers and by torch."""
