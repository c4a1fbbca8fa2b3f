"""Dependence between two columns: exact modes, and the estimate from a sample."""
