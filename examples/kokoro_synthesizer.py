"""A wrapper around the Kokoro synthesizer, for the examples. Needs `pip install ".[kokoro]"`."""

import hashlib
import json
import warnings
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

MODEL_ID = "onnx-community/Kokoro-82M-v1.0-ONNX"
REVISION = "1939ad2a8e416c0acfeecc08a694d14ef25f2231"
# This npm package has the same 54 voices as that revision. The checksum covers their names and bytes.
NPM_PACKAGE = "kokoro-js@1.2.1"
VOICES_SHA256 = "f4d758a8b728493c9ab94990922a7b043e92082f28cb7f9e0610ac34b01dd310"
VOICE_SHAPE = (510, 1, 256)  # a style vector for each token count
SAMPLE_RATE = 24_000


def load_voices(directory: Path | None = None) -> dict[str, np.ndarray]:
    """Load voice packs by name, from a directory of .bin files or by default from the Hub.

    A checksum mismatch is a warning for a local `directory`, and an error for the Hub's files.
    """
    is_download = directory is None
    if is_download:
        snapshot = snapshot_download(MODEL_ID, revision=REVISION, allow_patterns="voices/*_*.bin")
        directory = Path(snapshot, "voices")
    packs = {path.stem: path.read_bytes() for path in sorted(directory.glob("*_*.bin"))}
    remedy = f"Give the voices/ directory of the npm package {NPM_PACKAGE}."
    if not packs:
        raise SystemExit(f"No voices in {directory}. {remedy}")

    checksum = hashlib.sha256()
    for name, pack in packs.items():
        if len(pack) != 4 * np.prod(VOICE_SHAPE):
            raise SystemExit(f"{name}.bin in {directory} is not {VOICE_SHAPE} floats. {remedy}")
        checksum.update(name.encode() + pack)
    if checksum.hexdigest() != VOICES_SHA256:
        message = f"The voices in {directory} are not the 54 pinned ones"
        if is_download:
            raise SystemExit(f"{message}. {remedy}")
        warnings.warn(f"{message}, so results will differ from the documented ones.", stacklevel=2)
    return {name: np.frombuffer(pack, "<f4").reshape(VOICE_SHAPE).copy() for name, pack in packs.items()}


class Kokoro:
    """Kokoro-82M on ONNX Runtime, with eSpeak NG as its American English phonemizer.

    Args:
        thread_count: The number of ONNX Runtime threads. 0 selects one for each core.
    """

    def __init__(self, thread_count: int = 0) -> None:
        import espeakng_loader
        import onnxruntime
        from phonemizer.backend import EspeakBackend
        from phonemizer.backend.espeak.wrapper import EspeakWrapper

        EspeakWrapper.set_library(espeakng_loader.get_library_path())
        EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
        self._phonemizer = EspeakBackend("en-us", preserve_punctuation=True, with_stress=True)
        tokenizer_path = hf_hub_download(MODEL_ID, "tokenizer.json", revision=REVISION)
        model_path = hf_hub_download(MODEL_ID, "onnx/model.onnx", revision=REVISION)
        self._token_ids = json.loads(Path(tokenizer_path).read_bytes())["model"]["vocab"]
        session_options = onnxruntime.SessionOptions()
        session_options.intra_op_num_threads = thread_count
        self._session = onnxruntime.InferenceSession(model_path, session_options)

    def synthesize(self, text: str, voice: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the waveform and sample rate of `text` spoken with a voice pack from `load_voices`."""
        phonemes = self._phonemizer.phonemize([text])[0].strip()
        token_ids = [self._token_ids[symbol] for symbol in phonemes if symbol in self._token_ids]
        inputs = {
            "input_ids": np.array([[0, *token_ids, 0]]),
            "style": voice[len(token_ids)],
            "speed": np.ones(1, np.float32),
        }
        outputs = self._session.run(None, inputs)
        return outputs[0].ravel(), SAMPLE_RATE
