"""Decoding of any audio input to mono 16 kHz windows."""
