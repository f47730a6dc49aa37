"""The teachers of the encoder.

They are Whisper (traits), Silero VAD (speech), wav2vec2 (syllables), Distill-MOS (perceived quality) and
Resemblyzer (identity).
"""

import contextlib
import hashlib
import io
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voicelex.audio.constants import HOP_LENGTH, SAMPLE_RATE
from voicelex.encoders.backbone import Backbone
from voicelex.encoders.backbone_config import BackboneConfig
from voicelex.encoders.compact.precision import get_fastest_dtype
from voicelex.errors import CheckpointError
from voicelex.training.augmentation.effects import compute_rms
from voicelex.training.distillation.phonetics import find_syllable_frames

RESEMBLYZER_EMBEDDING_DIM = 256
_INPUT_RMS = 0.05  # The level of the audio that Silero VAD and Resemblyzer receive.
_SILERO_HOP_LENGTH = 512
# The input features that Resemblyzer was trained with.
_RESEMBLYZER_WINDOW_LENGTH = 400
_RESEMBLYZER_HOP_LENGTH = 160
_RESEMBLYZER_MEL_COUNT = 40
_RESEMBLYZER_FRAME_COUNT = 160
_RESEMBLYZER_SHA256 = "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e"


class SyllableTeacherConfig(NamedTuple):
    """An English wav2vec2 CTC checkpoint on the Hugging Face Hub, with one output for each 20 ms frame."""

    name: str
    revision: str


WAV2VEC2_BASE = SyllableTeacherConfig(
    name="facebook/wav2vec2-base-960h", revision="22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
)


class WhisperTeacher:
    """Computes hidden states of Whisper's encoder."""

    def __init__(self, config: BackboneConfig) -> None:
        self._backbone = Backbone.from_config(config)

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> Tensor:
        """Map 16 kHz audio to layer-normalized states of shape (frames, layers * hidden)."""
        return self._backbone(torch.from_numpy(samples)[None])[0]


class SpeechActivityTeacher:
    """Computes speech probabilities with Silero VAD."""

    def __init__(self) -> None:
        thread_count = torch.get_num_threads()
        from silero_vad import load_silero_vad

        torch.set_num_threads(thread_count)  # Importing silero_vad sets it to 1.
        # The default model is TorchScript, which torch 2.16 cannot load. This one runs in ONNX Runtime.
        self._model = load_silero_vad(sequence=True)

    def __call__(self, samples: np.ndarray) -> Tensor:
        """Map 16 kHz audio to the probability of speech in each 20 ms frame, of shape (frames,)."""
        probabilities = self._model.audio_forward(samples * (_INPUT_RMS / compute_rms(samples)), SAMPLE_RATE)
        frame_centers = np.arange(len(samples) // HOP_LENGTH) * HOP_LENGTH + HOP_LENGTH // 2
        return torch.from_numpy(probabilities[frame_centers // _SILERO_HOP_LENGTH])


class SyllableTeacher:
    """Finds syllables in wav2vec2's greedy transcript. It spells every language as English."""

    def __init__(self, config: SyllableTeacherConfig) -> None:
        from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

        self._dtype = get_fastest_dtype(torch.device("cpu"))
        self._tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(config.name, revision=config.revision)
        self._model = Wav2Vec2ForCTC.from_pretrained(config.name, revision=config.revision, dtype=self._dtype)

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> Tensor:
        """Map 16 kHz audio to a boolean mask of shape (frames,) that marks each syllable's first vowel."""
        normalized = torch.from_numpy(samples / compute_rms(samples)).to(self._dtype)
        token_ids = self._model(normalized[None]).logits[0].argmax(dim=1)
        offsets = self._tokenizer.decode(token_ids, output_char_offsets=True).char_offsets
        text = "".join(offset["char"][0] for offset in offsets)  # A special token counts as one character.
        is_onset = torch.zeros(len(samples) // HOP_LENGTH, dtype=torch.bool)
        is_onset[find_syllable_frames(text, [int(offset["start_offset"]) for offset in offsets])] = True
        return is_onset


def load_distill_mos() -> Any:
    """Load Distill-MOS (Stahl and Gamper, 2025) for inference, without the message that it prints."""
    from distillmos import ConvTransformerSQAModel

    with contextlib.redirect_stdout(None):
        return ConvTransformerSQAModel().eval()


class QualityTeacher:
    """Rates short crops with Distill-MOS.

    The model's own `forward` pads its input to 7.68 s with zeros, which triples the computation for a crop
    and lowers its score by about 0.4. This class runs the model on the crop alone.
    """

    def __init__(self) -> None:
        self._model = load_distill_mos()
        self._position_encoding = self._model.transformer_pool_attn.transformer.position_encoding
        self._position_table = self._position_encoding.pe

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> float:
        """Map up to 7.68 s of 16 kHz audio with a peak of 1 to a mean opinion score from 1 to 5."""
        features = self._model.cnn(torch.tensor(samples[None], dtype=torch.float32)).mT
        self._position_encoding.pe = self._position_table[:, : features.shape[1]]
        return 1 + 4 * self._model.transformer_pool_attn(features).item()


def load_resemblyzer(device: torch.device) -> Any:
    """Load Resemblyzer's `VoiceEncoder` after verifying the checksum of its weights.

    The weights are a legacy pickle that `torch.load(weights_only=True)` cannot read, so only the one
    file that is known to be safe is unpickled.

    Raises:
        CheckpointError: If the installed weights are not those of Resemblyzer 0.1.4.
    """
    from resemblyzer import VoiceEncoder

    content = resources.read_binary("resemblyzer", "pretrained.pt")
    checksum = hashlib.sha256(content).hexdigest()
    if checksum != _RESEMBLYZER_SHA256:
        raise CheckpointError(
            f"Resemblyzer's pretrained.pt has SHA-256 {checksum}, but release 0.1.4 has "
            f"{_RESEMBLYZER_SHA256}. Install resemblyzer==0.1.4."
        )
    with tempfile.TemporaryDirectory() as directory:
        weights_path = Path(directory, "weights.pt")
        torch.save(torch.load(io.BytesIO(content), "cpu", weights_only=False), weights_path)
        return VoiceEncoder(device, verbose=False, weights_fpath=weights_path)


class SpeakerTeacher:
    """Computes Resemblyzer embeddings of a batch of short crops, fast enough for every training step."""

    def __init__(self) -> None:
        from librosa.filters import mel

        self._dtype = get_fastest_dtype(torch.device("cpu"))
        self._resemblyzer = load_resemblyzer(torch.device("cpu")).to(self._dtype)
        mel_filters = mel(sr=SAMPLE_RATE, n_fft=_RESEMBLYZER_WINDOW_LENGTH, n_mels=_RESEMBLYZER_MEL_COUNT)
        self._mel_filters = torch.from_numpy(mel_filters).T

    @torch.no_grad()
    def __call__(self, crops: np.ndarray) -> Tensor:
        """Embed the central 1.6 s of each row of `crops`: (crops, samples) to (crops, 256)."""
        normalized = torch.from_numpy(np.array([crop * (_INPUT_RMS / compute_rms(crop)) for crop in crops]))
        frames = normalized.unfold(1, _RESEMBLYZER_WINDOW_LENGTH, _RESEMBLYZER_HOP_LENGTH)
        start = (frames.shape[1] - _RESEMBLYZER_FRAME_COUNT) // 2
        frames = frames[:, start : start + _RESEMBLYZER_FRAME_COUNT]
        spectra = torch.fft.rfft(frames * torch.hann_window(_RESEMBLYZER_WINDOW_LENGTH))
        power = spectra.real.square() + spectra.imag.square()
        return self._resemblyzer((power @ self._mel_filters).to(self._dtype)).float()
