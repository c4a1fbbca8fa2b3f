"""Prediction from every SNP, out of genotypes or summary statistics."""
