"""Resumable annotation of a corpus, and the annotation file formats."""
