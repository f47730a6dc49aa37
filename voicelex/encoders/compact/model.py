"""The compact encoder, which detects speech, measures it and embeds the speaker in one pass.

It is a torch module that takes a padded batch and its lengths. It is differentiable, never synchronizes
with the host, and gives a clip the same result in any batch.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH
from voicelex.audio.resampling import remove_dc_offset, split_into_blocks
from voicelex.checkpoint.format import Tensors
from voicelex.encoders.checkpoint_module import CheckpointModule
from voicelex.encoders.compact.frame_statistics import (
    SPEECH_INDEX,
    compute_frame_statistics,
    compute_recording_measures,
    compute_speech_weights,
    compute_voice_measures,
    sum_frame_groups,
)
from voicelex.encoders.compact.network import (
    DEFAULT_CHANNELS,
    PADDING_FRAMES,
    POOLED_DIM,
    StageChannels,
    VoiceNetwork,
    compute_mean_and_std,
    compute_weighted_moments,
)
from voicelex.encoders.compact.spectrum import Spectrum
from voicelex.encoders.features import FeatureBatch, SpeakerSimilarityThresholds
from voicelex.encoders.measures import QUALITY_MEASURE_NAMES, TimbreMeasures

EMBEDDING_DIM = 192
GROUP_FRAMES = PADDING_FRAMES  # frames are summed in groups of 0.32 s, the time resolution of diarization
GROUP_SAMPLES = GROUP_FRAMES * HOP_LENGTH
GROUP_SECONDS = GROUP_FRAMES / FRAME_RATE
MIN_PEAK = 1e-30  # the peak amplitude that is reported for digital silence
# Chosen on conversations, concatenated clips and corpora of held-out speakers.
DEFAULT_SIMILARITY_THRESHOLDS = SpeakerSimilarityThresholds(single_speaker=0.48, merge=0.62)


class SufficientStatistics(NamedTuple):
    """Sums over each group of `GROUP_FRAMES` frames. The first group is the padding before the clip.

    Adding the sums of any set of groups, even from different windows, gives the sums of that audio.

    Attributes:
        frame_sums: The result of `sum_frame_groups`, of shape (batch, groups, statistics + pitch bins).
        moments: Speech-weighted sums of the hidden states and of their squares, of shape
            (batch, groups, POOLED_DIM).
        peaks: Each clip's peak amplitude without its DC offset, of shape (batch, 1). It is NaN if any sample
            is not finite.
        speech_weights: Each frame's weight, of shape (batch, frames), for pooling a backbone's states.
    """

    frame_sums: Tensor
    moments: Tensor
    peaks: Tensor
    speech_weights: Tensor


class CompactEncoder(CheckpointModule):
    """The default encoder, from 16 kHz waveforms to a `FeatureBatch`.

    Args:
        channels: The three fields of `StageChannels`.
        similarity_thresholds: The two fields of `SpeakerSimilarityThresholds` for these weights.
        measures_recording: Whether the weights were trained to predict the recording measures. If not,
            those measures are NaN.
        measures_quality: Whether the network has the outputs for `QUALITY_MEASURE_NAMES`. If not, those
            measures are NaN.
        legacy_fingerprint: The fingerprint that these weights had in a previous checkpoint format.
    """

    def __init__(
        self,
        *,
        channels: Sequence[int] = DEFAULT_CHANNELS,
        similarity_thresholds: Sequence[float] = DEFAULT_SIMILARITY_THRESHOLDS,
        measures_recording: bool = True,
        measures_quality: bool = False,
        legacy_fingerprint: str | None = None,
    ) -> None:
        super().__init__()
        self.channels = StageChannels(*channels)
        self.similarity_thresholds = SpeakerSimilarityThresholds(*similarity_thresholds)
        self.measures_recording = measures_recording
        self.measures_quality = measures_quality
        self.legacy_fingerprint = legacy_fingerprint
        self.spectrum = Spectrum()
        self.timbre = TimbreMeasures()
        self.network = VoiceNetwork(self.channels, measures_quality=measures_quality)
        self.projection = nn.Linear(POOLED_DIM, EMBEDDING_DIM)

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return self.projection.weight.device

    def to_config(self) -> dict[str, Any]:
        """Return the constructor's arguments under their stored keys."""
        return {
            "channels": list(self.channels),
            "likeness": list(self.similarity_thresholds),
            "measures_recording": self.measures_recording,
            "measures_quality": self.measures_quality,
            "alias": self.legacy_fingerprint,
        }

    @classmethod
    def from_state(cls, config: Mapping[str, Any], tensors: Tensors) -> Self:
        """Build a frozen encoder from the results of `to_config` and `to_tensors`."""
        return cls.from_tensors(
            tensors,
            channels=config.get("channels", DEFAULT_CHANNELS),
            similarity_thresholds=config.get("likeness", DEFAULT_SIMILARITY_THRESHOLDS),
            measures_recording=config.get("measures_recording", True),
            measures_quality=config.get("measures_quality", False),
            legacy_fingerprint=config.get("alias"),
        )

    def forward(self, samples: Tensor, lengths: Tensor | None = None) -> FeatureBatch:
        """Encode a batch of clips.

        Args:
            samples: 16 kHz waveforms of shape (batch, samples).
            lengths: The number of valid samples in each row, of shape (batch,). None means all.
        """
        statistics = self.compute_statistics(samples, lengths)
        return self.finalize_features(statistics.frame_sums.sum(1), statistics.moments.sum(1))

    def compute_statistics(self, samples: Tensor, lengths: Tensor | None = None) -> SufficientStatistics:
        """Run the network and sum its outputs over each frame group. The arguments are as for `forward`."""
        with torch.autocast(samples.device.type, enabled=False):
            padded, frame_mask, peaks = pad_and_normalize(samples.float(), lengths)
            spectra = self.spectrum(padded, frame_mask)
        frame_outputs, pitch_logits, hidden_states = self.network(spectra.bands, spectra.details, frame_mask)
        with torch.autocast(samples.device.type, enabled=False):
            speech_weights = compute_speech_weights(frame_outputs) * frame_mask
            level_db = _compute_speech_level_db(spectra.mean_square, speech_weights, peaks)
            timbre = self.timbre(spectra.power)
            frame_statistics = compute_frame_statistics(frame_outputs, speech_weights, timbre, level_db)
            grouped_weights = speech_weights.unflatten(1, (-1, GROUP_FRAMES))
            grouped_states = hidden_states.unflatten(1, (-1, GROUP_FRAMES // 2))  # at half the frame rate
            moments = compute_weighted_moments(grouped_states, grouped_weights)
            frame_sums = sum_frame_groups(frame_statistics, pitch_logits, GROUP_FRAMES)
            return SufficientStatistics(frame_sums, moments, peaks, speech_weights)

    def finalize_features(self, frame_sums: Tensor, moments: Tensor) -> FeatureBatch:
        """Compute features from the fields of `SufficientStatistics`, summed over each clip's groups."""
        with torch.autocast(frame_sums.device.type, enabled=False):
            pooled = compute_mean_and_std(moments, frame_sums[:, SPEECH_INDEX])
            recording = compute_recording_measures(frame_sums)
            if not self.measures_recording:
                recording = recording * torch.nan
            if not self.measures_quality:
                quality_count = len(QUALITY_MEASURE_NAMES)
                recording = F.pad(recording[:, :-quality_count], (0, quality_count), value=torch.nan)
            return FeatureBatch(
                embedding=self.compute_embeddings(pooled),
                pooled=pooled,
                measures=compute_voice_measures(frame_sums),
                recording=recording,
                backbone_statistics=pooled[:, :0],
            )

    def compute_embeddings(self, pooled: Tensor) -> Tensor:
        """Project pooled statistics of shape (..., POOLED_DIM) to unit vectors, (..., EMBEDDING_DIM)."""
        return F.normalize(self.projection(pooled), dim=-1)


def drop_quality_tensors(tensors: Tensors) -> Tensors:
    """Return an encoder's `tensors` without those that only `measures_quality=True` has."""
    return {name: array for name, array in tensors.items() if not name.startswith("network.quality_output.")}


@contextmanager
def enter_inference_mode(encoder: CompactEncoder) -> Iterator[None]:
    """Disable gradients, and any autocast that the caller has enabled on the encoder's device."""
    with torch.inference_mode(), torch.autocast(encoder.device.type, enabled=False):
        yield


def pad_and_normalize(samples: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Remove each clip's DC offset, scale its peak to 1, and pad it with `PADDING_FRAMES` of silence.

    Args:
        samples: 16 kHz waveforms of shape (batch, samples).
        lengths: The number of valid samples in each row, of shape (batch,). None means all.

    Returns:
        The padded waveforms, of shape (batch, frames * HOP_LENGTH); a float mask of shape (batch, frames)
        that is 1 for frames of the clip and 0 for padding; and the original peaks, of shape (batch, 1).
    """
    if lengths is None:
        lengths = torch.full((len(samples), 1), samples.shape[1], device=samples.device)
        samples = samples - samples.sum(1, keepdim=True) / lengths
    else:
        samples = remove_dc_offset(samples, lengths)
        lengths = lengths[:, None]
    peaks = samples.abs().amax(1, keepdim=True).clamp_min(MIN_PEAK)
    # Rounding up to whole groups leaves few distinct lengths, so the convolution library's plans stay cached.
    padded = split_into_blocks(samples / peaks, GROUP_SAMPLES, padding_blocks=1).flatten(1)
    # The mask covers pairs of frames, because the hidden states have one row for each pair.
    frame_indices = torch.arange(padded.shape[1] // HOP_LENGTH, device=samples.device) - PADDING_FRAMES
    pair_indices = frame_indices // 2
    frame_mask = (pair_indices >= 0) & (pair_indices * (2 * HOP_LENGTH) < lengths)
    return padded, frame_mask.float(), peaks


def _compute_speech_level_db(mean_square: Tensor, speech_weights: Tensor, peaks: Tensor) -> Tensor:
    """Return each clip's speech level in dBFS before peak normalization, of shape (batch, 1)."""
    speech_energy = (speech_weights * mean_square).sum(1, keepdim=True)
    speech_frames = speech_weights.sum(1, keepdim=True)
    normalized_level_db = 10 * torch.log10((speech_energy + 1e-12) / (speech_frames + 1e-6))
    return normalized_level_db + 20 * torch.log10(peaks)
