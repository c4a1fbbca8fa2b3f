"""Least squares on whitened columns, and its group-lasso path."""
