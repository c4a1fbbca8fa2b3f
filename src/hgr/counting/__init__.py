"""A table's pairwise counts: in bounded memory, across sites, and safe to hand over."""
