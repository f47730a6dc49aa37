"""Refitting of the compact encoder's speaker embedding, with the network frozen."""
