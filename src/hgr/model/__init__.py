"""The additive model that every fit gives."""
