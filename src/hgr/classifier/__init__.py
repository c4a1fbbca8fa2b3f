"""The Rényi classifier."""
