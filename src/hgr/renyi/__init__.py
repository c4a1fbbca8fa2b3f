"""The minimum Rényi correlation principle: bound, joint distribution, selection."""
