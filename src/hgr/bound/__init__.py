"""The least maximal correlation that given marginals or moments allow."""
