"""Text processing: embedding backends and their cache, the lexicon, and the prompt parser."""
