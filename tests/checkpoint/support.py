"""Helpers for comparing results with those of released versions."""

from voicelex.predictor import get_engine


def describe_as_ranks(model, audio_path, words):
    """Describe a clip with every word as a rank, which was the only scale up to version 0.2.0."""
    engine = get_engine(model)
    vocabulary = engine.scorer.get_vocabulary(words)
    return next(engine.describe_features(engine.encode_or_raise([audio_path]), vocabulary))
