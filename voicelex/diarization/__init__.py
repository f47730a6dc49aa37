"""Detection of multiple speakers in a clip, and speaker diarization."""
