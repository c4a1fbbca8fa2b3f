"""Features that several views share."""
