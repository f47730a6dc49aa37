import numpy as np
import pytest
import torch
from torch import nn

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.datasets.labels import LabeledSpeaker
from voicelex.encoders.compact.model import EMBEDDING_DIM
from voicelex.evaluation.verification import all_pairs, verify
from voicelex.predictor import get_engine
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.speaker_projection.chunks import encode_speaker_chunks
from voicelex.training.speaker_projection.crops import PairSampler, SpeakerCrops, pool_crops
from voicelex.training.speaker_projection.fit import (
    SIMILARITY_THRESHOLDS,
    fit_projection,
    refit_speaker_projection,
)

FEATURE_DIM = 256
VOICE_DIM = 16
CLIPS_PER_SPEAKER = 4


def create_crops(speaker_count, rng):
    """The first `VOICE_DIM` features identify the speaker, and the others are noise."""
    speaker_indices = np.repeat(np.arange(speaker_count), CLIPS_PER_SPEAKER)
    pooled = rng.normal(size=(len(speaker_indices), FEATURE_DIM))
    pooled[:, :VOICE_DIM] += 4 * rng.normal(size=(speaker_count, VOICE_DIM))[speaker_indices]
    pooled[:, :VOICE_DIM] /= 4
    return SpeakerCrops(torch.tensor(pooled).float(), np.ones_like(speaker_indices), speaker_indices)


def test_fit_projection_lowers_error_on_new_speakers():
    rng = np.random.default_rng(0)
    initial = nn.Linear(FEATURE_DIM, EMBEDDING_DIM).requires_grad_(False)
    initial.weight.copy_(torch.tensor(rng.normal(size=initial.weight.shape)))
    fitted = fit_projection(initial, create_crops(400, rng), ["corpus"] * 400, steps=40)
    test_crops = create_crops(50, rng)
    trials = all_pairs(test_crops.speaker_indices)
    initial_eer = verify(initial(test_crops.pooled).numpy(), trials).eer
    assert verify(fitted(test_crops.pooled).numpy(), trials).eer < initial_eer / 3


def test_pair_sampler_pairs_different_clips_of_one_speaker_within_one_corpus():
    speaker_indices = np.array([0, 0, 1, 2, 2, 2, 3, 3])
    crop_counts = np.array([1, 3, 2, 4, 1, 2, 2, 2])
    corpora = np.array(["first", "first", "first", "second"])
    sampler = PairSampler(SpeakerCrops(torch.empty(0), crop_counts, speaker_indices), corpora)
    rng = np.random.default_rng(0)
    for _ in range(20):
        clips = np.repeat(np.arange(len(crop_counts)), crop_counts)[sampler.sample_rows(rng)]
        first_speakers, second_speakers = speaker_indices[clips]
        assert (clips[0] != clips[1]).all()
        assert (first_speakers == second_speakers).all()
        assert len(set(corpora[first_speakers])) == 1


def test_pool_crops_of_whole_clip_matches_encoder(predictor):
    pipeline = get_engine(predictor).pipeline
    speakers = [LabeledSpeaker("pvqd", path, (path,)) for path in (MAN_PATH, WOMAN_PATH)]
    crops = pool_crops(encode_speaker_chunks(pipeline, speakers, Augmenter()))
    (expected,) = pipeline.encode_clips([MAN_PATH])
    assert crops.speaker_indices.tolist() == [0, 0, 1, 1]
    assert crops.pooled[0].numpy() == pytest.approx(expected.pooled, abs=0.05)


def test_refit_speaker_projection_preserves_other_settings(predictor, monkeypatch):
    monkeypatch.setattr(
        "voicelex.training.speaker_projection.fit.fit_projection", lambda initial, *_: initial
    )
    encoder = get_engine(predictor).pipeline.encoder
    refitted = refit_speaker_projection(encoder, [LabeledSpeaker("pvqd", "man", (MAN_PATH,))], Augmenter())
    assert refitted.to_config() == encoder.to_config() | {"likeness": list(SIMILARITY_THRESHOLDS)}
