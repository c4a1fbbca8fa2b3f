"""From columns to level codes to pairwise counts."""
