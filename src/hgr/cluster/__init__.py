"""Counting and screening on a Dask cluster."""
