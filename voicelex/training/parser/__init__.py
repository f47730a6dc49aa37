"""Training of the prompt parser's tagger. Run `python -m voicelex.training.parser` to rebuild its weights."""
