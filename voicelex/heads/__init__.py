"""Heads map encoder features to voice vectors. They do not process text."""
