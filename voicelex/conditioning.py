"""Conditioning tensors for a speech synthesizer, computed from clips, Descriptions or phrases."""

import functools
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from voicelex.audio.constants import AUDIO_SUFFIXES
from voicelex.audio.source import Clip, to_clip, validate_clip_collection
from voicelex.description import Description, validate_fingerprints
from voicelex.encoders.base import Device, resolve_device
from voicelex.errors import AudioError, VoicelexError
from voicelex.heads.array_ops import apply_affine
from voicelex.heads.axes_head import AxesHead
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.prompts.query import Query, compile_query
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.serialization import get_bundled_model_directory
from voicelex.scoring.adapter import create_word_embedder
from voicelex.scoring.scorer import Scorer
from voicelex.text.normalization import normalize_phrase
from voicelex.voice_module import DataclassModule, VoiceModule

# A sampled voice satisfies a clause if it has this fraction of the most likely vector's probability.
_MIN_RELATIVE_PROBABILITY = 0.95


class Conditioning(NamedTuple):
    """Float32 tensors with one row for each input. The sizes below are those of the bundled model.

    Attributes:
        vector: (batch, axes) voice vectors, differentiable with respect to input waveforms.
        lise: (batch, 35) LISE weights, not differentiable. The shape is (batch, 0) for a model on another
            encoder, unless a decomposer is given.
        text: (batch, 768) unit vectors, differentiable: the sum of the rated words' text embeddings, each
            weighted by its score minus 0.5. The embeddings are those of the default text model, whichever
            backend the predictor has.
    """

    vector: Tensor
    lise: Tensor
    text: Tensor


def compute_conditioning(
    scorer: Scorer,
    pipeline: EncoderPipeline,
    describe_batch: Callable[..., list[Description]],
    inputs: Sequence[Any],
    *,
    sample_rate: int | None,
    lise: LISEDecomposer | None,
    device: Device,
    seed: int | None,
) -> Conditioning:
    """Implement `AttributePredictor.condition`, given that predictor's scorer, pipeline and batch method."""
    validate_clip_collection(inputs)
    inputs = list(inputs)
    if not inputs:
        raise AudioError("clips_or_words is empty. Pass at least one clip or phrase.")
    rng = None if seed is None else create_rng(seed)
    clips = [item for item in inputs if not isinstance(item, Description) and not _is_phrase(item)]
    clip_descriptions = describe_batch(clips, sample_rate=sample_rate)
    vectors, embeddings = _collect_vectors_and_embeddings(scorer, inputs, clip_descriptions, rng)
    lise_weights = _compute_lise_weights(embeddings, lise, pipeline.fingerprint)

    if device is None:
        input_devices = (item.device for item in inputs if isinstance(item, Tensor))
        output_device = next(input_devices, pipeline.encoder.device)
    else:
        output_device = resolve_device(device)
    vector_tensor = torch.tensor(vectors, dtype=torch.float32, device=output_device)
    for row, item in enumerate(inputs):
        differentiable_vector = _compute_differentiable_vector(scorer, pipeline, item, sample_rate)
        if differentiable_vector is not None:
            vector_tensor[row] = differentiable_vector
    return Conditioning(
        vector=vector_tensor,
        lise=torch.tensor(lise_weights, dtype=torch.float32, device=output_device),
        text=_compute_text_embeddings(scorer, vector_tensor),
    )


def create_rng(seed: int) -> np.random.Generator:
    """Return a generator for a user's `seed`, and raise VoicelexError if the seed is invalid."""
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise VoicelexError(f"seed is {seed!r}; expected an integer of at least 0.")
    return np.random.default_rng(seed)


def _is_phrase(item: Any) -> bool:
    return (
        isinstance(item, str)
        and os.path.splitext(item)[1].lower() not in AUDIO_SUFFIXES
        and not os.path.isfile(item)
    )


def _collect_vectors_and_embeddings(
    scorer: Scorer,
    inputs: Sequence[Any],
    clip_descriptions: Sequence[Description],
    rng: np.random.Generator | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return voice vectors (inputs, axes) and speaker embeddings (inputs, embedding_dim).

    `clip_descriptions` has one entry for each input that is a clip. A phrase's embedding is the one that
    the head expects for its vector, which is sampled with `rng`, or is the most likely one if `rng` is None.
    """
    remaining_descriptions = iter(clip_descriptions)
    vectors = []
    embeddings = []
    for item in inputs:
        if _is_phrase(item):
            query = compile_query(scorer, item, with_classes=False)
            query.log_warnings()
            if rng is None:
                vector = query.compute_target_vector()
            else:
                vector = _sample_vector(query, scorer.head.voice_axis_mask, rng)
            embedding = apply_affine(vector[None], scorer.head.embedding_weights)[0]
        else:
            description = item if isinstance(item, Description) else next(remaining_descriptions)
            validate_fingerprints([description], scorer.fingerprint)
            vector = description.vector
            embedding = description.embedding
        vectors.append(vector)
        embeddings.append(embedding)
    return np.array(vectors), np.array(embeddings)


def _sample_vector(query: Query, voice_axis_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random voice vector that satisfies `query`, float32 of shape (axes,).

    It draws a reference voice r in proportion to its match score, and conditions it on the clauses by
    Matheron's rule: r + shift(z(t) - z(r)), for the most likely vector t. The variation that the clauses
    do not explain is thus that of a real voice. The recording axes are not sampled, because a prompt that
    says nothing about the recording does not ask for a random amount of noise.
    """
    constraints = query.constraints
    group = query.builder.reference_group
    target = query.compute_target_vector()
    weights = group.weights * constraints.compute_scores(group.vectors)
    sample = rng.choice(group.vectors, p=weights / weights.sum())
    # The reference voices are adults, so the childhood axis comes from the prompt too.
    is_sampled_axis = voice_axis_mask & (constraints.childhood_direction == 0)
    sample = np.where(is_sampled_axis, sample, target)

    steps = constraints.compute_z_scores(target) - constraints.compute_z_scores(sample)
    # A clause such as "a man" or "not fast" names no particular value, so a value that fits it is kept.
    sample_probabilities, target_probabilities = constraints.compute_probabilities(np.array([sample, target]))
    is_satisfied = sample_probabilities >= _MIN_RELATIVE_PROBABILITY * target_probabilities
    steps[is_satisfied & (constraints.target_z_scores == 0)] = 0
    return (sample + query.compute_shift(steps)).astype(np.float32)


def _compute_lise_weights(
    embeddings: np.ndarray, lise: LISEDecomposer | None, encoder_fingerprint: str
) -> np.ndarray:
    if lise is None:
        lise = _load_bundled_lise(encoder_fingerprint)
    elif lise.encoder_fingerprint_:
        lise.validate_encoder(encoder_fingerprint)
    if lise is None:
        return np.empty((len(embeddings), 0))
    return lise.transform(embeddings)


def _compute_differentiable_vector(
    scorer: Scorer, pipeline: EncoderPipeline, item: Any, sample_rate: int | None
) -> Tensor | None:
    """Return the (axes,) voice vector of a waveform that requires gradients, or None for any other input."""
    if not isinstance(item, Tensor | tuple | Clip | Mapping):
        return None
    clip = to_clip(item, sample_rate=sample_rate)
    if not torch.is_grad_enabled() or not getattr(clip.audio, "requires_grad", False):
        return None
    if clip.audio.squeeze().ndim != 1 or clip.start or clip.duration:
        raise AudioError(
            "a tensor that requires gradients must be one whole channel; got shape "
            f"{tuple(clip.audio.shape)}, start={clip.start} and duration={clip.duration}. "
            "Slice the tensor, or detach it."
        )
    module = _get_voice_module(scorer, pipeline, clip.sample_rate, clip.audio.device)
    return module.forward(clip.audio.reshape(1, -1))[0]


def _compute_text_embeddings(scorer: Scorer, vectors: Tensor) -> Tensor:
    """Map voice vectors (batch, axes) to the `text` field of `Conditioning`."""
    score_table = DataclassModule(scorer.get_vocabulary(None).table).to(vectors.device)()
    word_embeddings = torch.tensor(_embed_rated_words(scorer), dtype=torch.float32, device=vectors.device)
    with torch.autocast("cuda" if vectors.is_cuda else "cpu", enabled=False):
        speech_seconds = torch.ones_like(vectors[:, 0])
        scores = score_table.compute_scores(vectors, speech_seconds)
        return normalize((scores - 0.5) @ word_embeddings)


@functools.lru_cache(maxsize=4)
def _get_voice_module(
    scorer: Scorer, pipeline: EncoderPipeline, sample_rate: int, device: torch.device
) -> VoiceModule:
    return VoiceModule(pipeline, scorer.head, sample_rate).to(device)


@functools.cache
def _load_bundled_lise(encoder_fingerprint: str) -> LISEDecomposer | None:
    """Return the bundled decomposer for this encoder, or None if there is none."""
    directory = get_bundled_model_directory("lise", encoder_fingerprint)
    lise = LISEDecomposer.from_pretrained(directory, device="cpu")
    return lise if lise.encoder_fingerprint_ == encoder_fingerprint else None


@functools.lru_cache(maxsize=4)
def _embed_rated_words(scorer: Scorer) -> np.ndarray:
    """Return the rated words' text embeddings minus their mean, of shape (words, text embedding_dim).

    The result depends only on the model's fingerprint. The paper's head is tied to one backend, and any
    other head uses the default backend here, whose vectors for the lexicon are bundled.
    """
    embed_words = create_word_embedder(None if isinstance(scorer.head, AxesHead) else scorer.backend)
    embeddings = embed_words([normalize_phrase(word) for word in scorer.head.words])
    return embeddings - embeddings.mean(axis=0)
