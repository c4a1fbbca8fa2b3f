"""Figures of results. The only importer of matplotlib, with `pages`."""
