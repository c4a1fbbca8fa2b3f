"""Linkage between SNPs."""

UNIT = 32767  # a correlation of 1, in two bytes
