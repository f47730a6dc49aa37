"""Fixed-length training crops, and voice transformations that update a crop's targets to match."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from voicelex.datasets.corpora.harper_valley import Call, CallSide, load_aligned_sides
from voicelex.training.augmentation import effects, sounds
from voicelex.training.distillation.targets import (
    FrameTarget,
    TrainingSegment,
    compute_frame_power,
    detect_speech,
)
from voicelex.training.distillation.teacher_cache import CHUNK_FRAMES, INT16_MAX

CROP_FRAMES = 112
CROP_SAMPLES = CROP_FRAMES * HOP_LENGTH
SPEED_FACTORS = (1.0, 0.88, 1.13)  # Each pair of a speaker and a speed is a separate speaker class.
NON_SPEECH_TARGETS = torch.tensor([0, 0, np.nan, np.nan, np.nan])  # One value for each `FrameTarget`.

_MIN_SPEECH_FRACTION = 0.45
_RESONANCE_FREQUENCIES_HZ = np.geomspace(80, 8_000, 18)
_VOWEL_FRAMES = 8
_TURN_PAUSE_FRAMES = 17  # A shorter pause does not end a turn.


@dataclass(frozen=True)
class Crop:
    """One training example, before any recording degradation.

    Attributes:
        segment: The segment that the crop comes from, or None if its recording conditions are unknown.
        samples: Shape (CROP_SAMPLES,).
        frame_targets: Shape (CROP_FRAMES, len(FrameTarget)).
        start_frame: The position of the crop in `segment`.
        speed: The speed perturbation factor.
        overlap: Shape (CROP_FRAMES,), 1 where two speakers talk at once. A scalar applies to all frames.
    """

    segment: TrainingSegment | None
    samples: np.ndarray
    frame_targets: Tensor
    start_frame: int = 0
    speed: float = 1.0
    overlap: Tensor | float = 0.0


def sample_crop(segment: TrainingSegment, rng: np.random.Generator, speed: float = 1.0) -> Crop:
    """Draw a crop of `segment`, preferably one that is mostly speech, and change its speed by `speed`."""
    frame_count = int(CROP_FRAMES * speed)
    if speed != 1:
        frame_count += 2  # The resampled waveform must be at least CROP_SAMPLES long.
    start_frame = _sample_start_frame(segment.speech_mask, frame_count, rng)

    # An offset of less than one frame prevents overfitting to a single frame alignment.
    start = max(start_frame * HOP_LENGTH + int(rng.integers(-120, 121)), 0)
    length = frame_count * HOP_LENGTH
    samples = segment.teacher_segment.samples.numpy()[start : start + length] / np.float32(INT16_MAX)
    samples = _pad_with_background(samples, length)
    padding_targets = NON_SPEECH_TARGETS.expand(frame_count, -1)
    targets = torch.cat([segment.frame_targets[start_frame : start_frame + frame_count], padding_targets])

    if speed != 1:
        samples = effects.change_speed(samples, speed)
        source_frames = ((np.arange(CROP_FRAMES) + 0.5) * speed).astype(int)
        targets = targets[source_frames]
        targets[:, FrameTarget.SYLLABLE_RATE] *= speed
        targets[:, FrameTarget.PITCH] *= speed
    return Crop(
        segment=segment,
        samples=samples[:CROP_SAMPLES],
        frame_targets=targets[:CROP_FRAMES],
        start_frame=start_frame,
        speed=speed,
    )


def sample_call_crop(call: Call, rng: np.random.Generator) -> Crop:
    """Draw a crop of both sides of `call` that contains the start of a turn, with its real overlap."""
    sides = load_aligned_sides(call)
    frame_count = max(sides.shape[1] // HOP_LENGTH, CROP_FRAMES)
    sides = np.pad(sides, ((0, 0), (0, CROP_SAMPLES)))[:, : frame_count * HOP_LENGTH]
    turn_starts = [start for side in call for start, _ in side.turns]
    turn_frame = round(rng.choice(turn_starts) * FRAME_RATE)
    start_frame = int(np.clip(turn_frame - rng.integers(CROP_FRAMES), 0, frame_count - CROP_FRAMES))
    end_frame = start_frame + CROP_FRAMES

    agent_speech = _detect_side_speech(call.agent, sides[0])[start_frame:end_frame]
    caller_speech = _detect_side_speech(call.caller, sides[1])[start_frame:end_frame]
    targets = torch.full((CROP_FRAMES, len(FrameTarget)), torch.nan)
    targets[:, FrameTarget.SPEECH] = agent_speech | caller_speech
    return Crop(
        segment=None,
        samples=sides[:, start_frame * HOP_LENGTH : end_frame * HOP_LENGTH].sum(axis=0),
        frame_targets=targets,
        overlap=_compute_overlap(agent_speech, caller_speech),
    )


def interpolate_states(crop: Crop, segment_states: Tensor) -> Tensor:
    """Interpolate the segment's (chunks, state_dim) teacher states at the positions of the crop's chunks."""
    positions = torch.arange(CROP_FRAMES // CHUNK_FRAMES) + crop.start_frame / CHUNK_FRAMES
    positions = positions.clamp_max(len(segment_states) - 1)
    previous_states = segment_states[positions.long()].float()
    next_states = segment_states[positions.ceil().long()].float()
    return torch.lerp(previous_states, next_states, positions.frac()[:, None])


def apply_random_resonances(crop: Crop, rng: np.random.Generator) -> Crop:
    """Change the timbre with random gains in 18 frequency bands."""
    std_db = rng.uniform(1, 4)
    gains_db = rng.normal(0, std_db, len(_RESONANCE_FREQUENCIES_HZ))
    return replace(crop, samples=effects.apply_equalizer(crop.samples, _RESONANCE_FREQUENCIES_HZ, gains_db))


def shift_pitch_and_formants(crop: Crop, rng: np.random.Generator) -> Crop:
    """Scale the pitch and the formant frequencies by independent random factors."""
    pitch_factor = 2 ** rng.uniform(-0.55, 0.6)
    formant_factor = 2 ** rng.uniform(-0.2, 0.25)
    return _resynthesize_voice(crop, pitch_factor, formant_factor, rng)


def simulate_shout(crop: Crop, rng: np.random.Generator) -> Crop:
    """Simulate raised vocal effort: a higher pitch, slightly higher formants and a flatter spectrum."""
    effort = rng.random()
    pitch_factor = 1.25 + 0.75 * effort
    formant_factor = 1 + 0.05 * effort * rng.random()
    crop = _resynthesize_voice(crop, pitch_factor, formant_factor, rng)
    frequencies_hz = np.array([150, 600, 1_000, 3_000, 7_000])
    gains_db = (0.5 + effort) * np.array([-8, 0, 4, 6, 0]) * rng.uniform(0.6, 1.2)
    return replace(crop, samples=effects.apply_equalizer(crop.samples, frequencies_hz, gains_db))


def simulate_high_pitch(crop: Crop, rng: np.random.Generator) -> Crop:
    """Move the median pitch to between 380 and 1,030 Hz."""
    pitch_factor = rng.uniform(380, 1_030) / _get_median_pitch(crop)
    formant_factor = rng.uniform(1, 1.25)
    return _resynthesize_voice(crop, pitch_factor, formant_factor, rng)


def simulate_wailing(crop: Crop, rng: np.random.Generator) -> Crop:
    """Resynthesize the crop as falsetto with an almost flat pitch of 280 to 650 Hz.

    Synthetic laughs have the same excitation, so without these crops clean, high harmonics would identify
    non-speech.
    """
    contour_octaves = rng.uniform(0.02, 0.15) * sounds.sample_random_contour(CROP_SAMPLES, 4, rng)
    pitch_hz = sounds.sample_log_uniform(rng, 280, 650) * 2**contour_octaves
    targets = crop.frame_targets.clone()
    # Falsetto stays voiced through most consonants, and is silent in the others.
    is_voiced = ndimage.grey_closing(
        targets[:, FrameTarget.PITCH].isfinite().numpy(), size=rng.integers(1, 6)
    )
    targets[:, FrameTarget.PITCH] = torch.from_numpy(np.where(is_voiced, pitch_hz[::HOP_LENGTH], np.nan))
    targets[:, [FrameTarget.HARMONICITY, FrameTarget.JITTER]] = torch.nan

    excitation = sounds.synthesize_excitation(pitch_hz, sounds.sample_log_uniform(rng, 3_000, 12_000), rng)
    samples = effects.apply_spectral_envelope(excitation, crop.samples, rng.uniform(2.5, 8))
    samples = effects.apply_spectral_tilt(_mask_frames(samples, is_voiced), rng.uniform(-3, 3))
    samples *= effects.compute_rms(crop.samples) / effects.compute_rms(samples)
    residual_gain = sounds.sample_log_uniform(rng, 0.001, 0.1)  # Some of the consonants remain audible.
    return Crop(segment=None, samples=samples + residual_gain * crop.samples, frame_targets=targets)


def simulate_whisper(crop: Crop, rng: np.random.Generator) -> Crop:
    """Convert the crop to whispered speech, in which every frame is unvoiced."""
    targets = crop.frame_targets.clone()
    targets[:, [FrameTarget.PITCH, FrameTarget.HARMONICITY, FrameTarget.JITTER]] = torch.nan
    samples = effects.convert_to_whisper(crop.samples, rng)
    samples = effects.apply_spectral_tilt(samples, rng.uniform(-3, 3))
    return replace(crop, samples=samples, frame_targets=targets)


def simulate_singing(crop: Crop, rng: np.random.Generator) -> Crop:
    """Slow down the loudest part of the crop, flatten its pitch, and impose a melody with vibrato.

    The first note is between 130 and 800 Hz.
    """
    start_frame = min(_find_loudest_vowel(crop), CROP_FRAMES // 2)
    median_hz = _get_median_pitch(crop)
    pitch_hz = sounds.sample_log_uniform(rng, max(130, 0.9 * median_hz), 800)
    tempo = sounds.sample_log_uniform(rng, 0.1, 0.4)
    # Praat lengthens its input by a factor of at most 3. The melody raises the speed by up to 1.2.
    source_length = int(1.2 * CROP_SAMPLES * max(tempo, 1 / 3))
    stretched = effects.change_voice(
        crop.samples[start_frame * HOP_LENGTH :][:source_length],
        pitch=pitch_hz / median_hz,
        formants=rng.uniform(0.95, 1.15),
        pitch_range=rng.uniform(0, 0.3),
        tempo=tempo,
        seed=int(rng.integers(2**31)),
    )

    note_length = int(sounds.sample_log_uniform(rng, 0.2, 2) * SAMPLE_RATE)
    note_semitones = np.repeat(rng.integers(-3, 4, CROP_SAMPLES // note_length + 1), note_length)
    melody_semitones = ndimage.uniform_filter1d(note_semitones[:CROP_SAMPLES].astype(float), 1_200)
    vibrato_phase = 2 * np.pi * rng.uniform(4.5, 7) * np.arange(CROP_SAMPLES) / SAMPLE_RATE
    speeds = 2 ** ((melody_semitones + rng.choice([0.05, 0.3, 0.7]) * np.sin(vibrato_phase)) / 12)
    positions = np.cumsum(speeds)

    source_frames = start_frame + positions[HOP_LENGTH // 2 :: HOP_LENGTH] * tempo / HOP_LENGTH
    targets = crop.frame_targets[source_frames.astype(int).clip(max=CROP_FRAMES - 1)]
    # The ratio is 1 for voiced frames and NaN for the others.
    voicing = targets[:, FrameTarget.PITCH] / targets[:, FrameTarget.PITCH]
    targets[:, FrameTarget.PITCH] = (
        voicing * pitch_hz * torch.from_numpy(speeds[HOP_LENGTH // 2 :: HOP_LENGTH])
    )
    targets[:, FrameTarget.SYLLABLE_RATE] *= tempo
    targets[:, [FrameTarget.HARMONICITY, FrameTarget.JITTER]] = torch.nan
    return Crop(segment=None, samples=effects.read_at_positions(stretched, positions), frame_targets=targets)


def simulate_vocoder(crop: Crop, rng: np.random.Generator) -> Crop:
    """Resynthesize the crop from its pitch and spectral envelope, as a parametric low-rate codec does."""
    pitch_hz = np.repeat(crop.frame_targets[:, FrameTarget.PITCH].numpy(), HOP_LENGTH)
    pitch_hz = pitch_hz * 2 ** (
        rng.choice([0, 0.01, 0.04]) * sounds.sample_random_contour(CROP_SAMPLES, 100, rng)
    )
    excitation = sounds.synthesize_excitation(pitch_hz, sounds.sample_log_uniform(rng, 1_500, 9_000), rng)
    smoothing_bins = rng.uniform(0.008, 0.016) * _get_median_pitch(
        crop
    )  # It spans the gaps between harmonics.
    samples = effects.apply_spectral_envelope(excitation, crop.samples, smoothing_bins)
    if rng.random() < 0.35:
        samples = effects.resample_round_trip(samples, 8_000)
    targets = crop.frame_targets.clone()
    targets[:, [FrameTarget.HARMONICITY, FrameTarget.JITTER]] = torch.nan
    return Crop(segment=None, samples=samples, frame_targets=targets)


def place_in_room(crop: Crop, impulse_response: np.ndarray) -> Crop:
    """Reverberate one speaker of a mixture. The recording conditions of the result are not labeled."""
    return replace(crop, segment=None, samples=effects.apply_reverb(crop.samples, impulse_response))


def mix_speakers(first: Crop, second: Crop, rng: np.random.Generator) -> Crop:
    """Add `second`, at -15 to 3 dB, as an interjection, as the next turn or as simultaneous speech."""
    frames = np.arange(CROP_FRAMES)
    first_mask = np.ones(CROP_FRAMES, bool)
    match rng.choice(["interjection", "turn", "simultaneous"], p=[0.22, 0.15, 0.63]):
        case "interjection":
            start_frame = _find_loudest_vowel(second) - rng.integers(3, 15)
            second_mask = (frames >= start_frame) & (frames < start_frame + rng.integers(18, 50))
        case "turn":
            second_mask = frames >= rng.integers(20, CROP_FRAMES - 20)
            first_mask = ~second_mask
        case _:
            second_mask = frames >= rng.integers(-CROP_FRAMES, CROP_FRAMES - 25)
            if rng.random() < 0.5:
                second_mask = second_mask[::-1].copy()

    relative_level = 10 ** (rng.triangular(-17, -2, 3) / 20)
    gain = relative_level * effects.compute_rms(first.samples) / effects.compute_rms(second.samples)
    samples = _mask_frames(first.samples, first_mask) + _mask_frames(second.samples, second_mask) * gain

    first_speech = first.frame_targets[:, FrameTarget.SPEECH].bool() & torch.from_numpy(first_mask)
    second_speech = second.frame_targets[:, FrameTarget.SPEECH].bool() & torch.from_numpy(second_mask)
    targets = torch.full_like(first.frame_targets, torch.nan)
    targets[:, FrameTarget.SPEECH] = first_speech | second_speech
    earlier_overlap = first.overlap * torch.from_numpy(first_mask)  # `first` may already be a mixture.
    overlap = torch.maximum(_compute_overlap(first_speech, second_speech), earlier_overlap)
    return replace(first, samples=samples, frame_targets=targets, overlap=overlap)


def insert_non_speech(crop: Crop, sound: np.ndarray, rng: np.random.Generator) -> Crop:
    """Replace up to half of the crop, at its start or end, with silence or with the waveform `sound`."""
    frame_count = int(rng.integers(10, CROP_FRAMES // 2))
    start_frame = int(rng.choice([0, CROP_FRAMES - frame_count]))
    end_frame = start_frame + frame_count
    sound = sound[: frame_count * HOP_LENGTH]
    gain = rng.choice([0, 0, 0.3, 1]) * effects.compute_rms(crop.samples) / effects.compute_rms(sound)

    samples = crop.samples.copy()
    samples[start_frame * HOP_LENGTH : end_frame * HOP_LENGTH] = sound * gain
    targets = crop.frame_targets.clone()
    targets[start_frame:end_frame] = NON_SPEECH_TARGETS
    return replace(crop, samples=samples, frame_targets=targets)


def extract_loudest_vowel(crop: Crop) -> np.ndarray:
    """Return the 160 ms of the waveform in which voiced frames are loudest."""
    start = _find_loudest_vowel(crop) * HOP_LENGTH
    return crop.samples[start : start + _VOWEL_FRAMES * HOP_LENGTH]


def _find_loudest_vowel(crop: Crop) -> int:
    """Return the index of the first of the `_VOWEL_FRAMES` frames in which voiced frames are loudest."""
    is_voiced = crop.frame_targets[:, FrameTarget.PITCH].isfinite().numpy()
    # The small offset selects the loudest unvoiced frames if no frame is voiced.
    frame_levels = crop.samples.reshape(-1, HOP_LENGTH).std(axis=1) * (is_voiced + 1e-3)
    return int(np.convolve(frame_levels, np.ones(_VOWEL_FRAMES), "valid").argmax())


def _get_median_pitch(crop: Crop) -> float:
    """Return the median pitch in Hz, or 400 if no frame is voiced. The result is at most 700."""
    return crop.frame_targets[:, FrameTarget.PITCH].nanmedian().nan_to_num(400).clamp_max(700).item()


def _mask_frames(samples: np.ndarray, frame_mask: np.ndarray) -> np.ndarray:
    """Silence the frames outside `frame_mask`, with fades so that no click reveals the boundary."""
    gains = np.repeat(frame_mask, HOP_LENGTH).astype(np.float32)
    return samples * ndimage.uniform_filter1d(gains, 2 * HOP_LENGTH)


def _compute_overlap(first_speech: Tensor, second_speech: Tensor) -> Tensor:
    """Return 1 for the frames in a turn of both speakers. As in RTTM files, a turn includes short pauses."""
    is_in_turn = ndimage.grey_closing(np.array([first_speech, second_speech]), size=(1, _TURN_PAUSE_FRAMES))
    return torch.from_numpy(is_in_turn.all(axis=0)).float()


def _detect_side_speech(side: CallSide, samples: np.ndarray) -> Tensor:
    """Return the (frames,) boolean speech mask of one side. Its turns are approximate and include pauses."""
    frame_power = compute_frame_power(samples)
    is_in_turn = np.zeros(len(frame_power), bool)
    for start, end in side.turns:
        is_in_turn[round(start * FRAME_RATE) : round(end * FRAME_RATE)] = True
    return torch.from_numpy(detect_speech(frame_power, is_in_turn))


def _sample_start_frame(speech_mask: Tensor, frame_count: int, rng: np.random.Generator) -> int:
    """Draw three start frames and return the first with enough speech, or else the first one drawn."""
    candidates = rng.integers(max(len(speech_mask) - frame_count, 0) + 1, size=3)
    for start_frame in candidates:
        if speech_mask[start_frame : start_frame + frame_count].mean() > _MIN_SPEECH_FRACTION:
            return int(start_frame)
    return int(candidates[0])


def _pad_with_background(samples: np.ndarray, length: int) -> np.ndarray:
    """Pad to `length` by looping the quieter end of `samples`, or with zeros if neither end is quiet."""
    edge_length = 2 * HOP_LENGTH
    background = min(samples[:edge_length], samples[-edge_length:], key=effects.compute_rms)
    if effects.compute_rms(background) >= 0.1 * effects.compute_rms(samples):
        background = np.zeros_like(background)
    mirrored = np.concatenate([background, background[::-1]])
    return np.append(samples, np.resize(mirrored, length - len(samples)))


def _resynthesize_voice(
    crop: Crop, pitch_factor: float, formant_factor: float, rng: np.random.Generator
) -> Crop:
    """Scale pitch and formants with Praat, which invalidates the harmonicity and jitter targets."""
    targets = crop.frame_targets.clone()
    targets[:, FrameTarget.PITCH] *= pitch_factor
    targets[:, [FrameTarget.HARMONICITY, FrameTarget.JITTER]] = torch.nan
    seed = int(rng.integers(2**31))
    samples = effects.change_voice(crop.samples, pitch=pitch_factor, formants=formant_factor, seed=seed)
    return replace(crop, samples=np.resize(samples, CROP_SAMPLES), frame_targets=targets)
