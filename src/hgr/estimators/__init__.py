"""scikit-learn estimators, thin over the methods."""
