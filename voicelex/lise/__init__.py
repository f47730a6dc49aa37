"""LISE (Listenable Interpretable Speaker Embeddings): non-negative components of speaker embeddings."""
