"""Preparation of a TTS training set from raw recordings: cutting, filtering, transcription and export."""
