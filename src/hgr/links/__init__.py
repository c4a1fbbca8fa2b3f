"""The graph of direct links."""
