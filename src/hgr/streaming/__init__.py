"""Counting a table that is larger than memory, a part at a time."""
