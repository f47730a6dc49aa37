"""Readers for the manifest formats of particular toolkits."""
