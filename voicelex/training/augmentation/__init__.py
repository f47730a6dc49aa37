"""Simulated noise, reverberation, codecs and voice transformations for training."""
