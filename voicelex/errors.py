"""Exceptions raised for invalid user input. All of them derive from `VoicelexError`."""


class VoicelexError(Exception):
    """Base class of voicelex errors. The message names the invalid value and the remedy."""


class AudioError(VoicelexError):
    """A clip cannot be decoded or contains too little speech."""


class CheckpointError(VoicelexError):
    """A checkpoint is missing, corrupt or incompatible with the model that it is used with."""


class VocabularyError(VoicelexError):
    """A word, phrase or text backend cannot be used."""


class DataError(VoicelexError, ValueError):
    """A table, label file or array has an invalid format or invalid values."""
