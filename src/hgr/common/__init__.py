"""Common information: local, exact, and as features of several views."""
