"""Wyner's common information and its local form."""
