"""Genotypes: packed calls, studies, scans and scores."""
