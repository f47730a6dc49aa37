"""Closed-form fitting of the default head."""
