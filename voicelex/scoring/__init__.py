"""Scoring maps words to directions and calibrated scores. It does not process audio."""
