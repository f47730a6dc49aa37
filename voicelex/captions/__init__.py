"""Captions: selecting the attributes to mention, and rendering them in a style."""
