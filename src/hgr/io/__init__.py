"""Files: tables, saved models and marginals."""
