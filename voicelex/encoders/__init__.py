"""Speaker encoders, and the features that they produce for a clip."""
