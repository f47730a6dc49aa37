"""Metrics and cross-validation that compare a model's scores with labels."""
