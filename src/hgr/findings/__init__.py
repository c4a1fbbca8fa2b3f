"""What a reader of a table should know first, in plain sentences."""
