"""The few columns that predict a target."""
