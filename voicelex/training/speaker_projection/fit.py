"""Refitting of the projection from pooled statistics to the speaker embedding.

Two projections are fitted: the initial one, fine-tuned with a contrastive loss, and a linear discriminant
analysis. Their errors differ, so the principal components of both together verify speakers best.
All maps here act on standardized pooled statistics with a 1 appended, so a bias is a matrix's last column.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voicelex.datasets.labels import LabeledSpeaker
from voicelex.encoders.compact.model import EMBEDDING_DIM, CompactEncoder
from voicelex.encoders.features import SpeakerSimilarityThresholds
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.training.augmentation.augmenter import Augmenter
from voicelex.training.distillation.student import NESTED_EMBEDDING_DIM
from voicelex.training.speaker_projection.chunks import encode_speaker_chunks
from voicelex.training.speaker_projection.crops import PairSampler, SpeakerCrops, pool_crops

# Chosen on training speakers' calls, found speech and mixtures.
SIMILARITY_THRESHOLDS = SpeakerSimilarityThresholds(single_speaker=0.48, merge=0.56)

# These constants were chosen by the equal error rate on held-out speakers.
DEFAULT_STEPS = 400
_MIXING_LEARNING_RATE = 2e-3
_RELATIVE_LEARNING_RATE = 0.02  # of the standard deviation of the initial weights
_ANCHOR_WEIGHT = 0.5
_MARGIN = 0.3
_SOFTMAX_SCALE = 25.0
_DISCRIMINANT_RIDGE = 0.03
_CORPUS_SCATTER_WEIGHT = 0.3
_DISCRIMINANT_WEIGHT = 0.6  # its mean norm, relative to that of the fine-tuned embedding

_STEPS_PER_SCATTER_BATCH = 4
_ANALYSIS_STRIDE = 8  # every eighth crop estimates the scales and the principal components


def refit_speaker_projection(
    encoder: CompactEncoder, speakers: Sequence[LabeledSpeaker], augmenter: Augmenter
) -> CompactEncoder:
    """Return a copy of `encoder` on the CPU, with its projection refitted on the training `speakers`."""
    chunks = encode_speaker_chunks(EncoderPipeline(encoder, precision="float32"), speakers, augmenter)
    config = encoder.to_config() | {"likeness": list(SIMILARITY_THRESHOLDS), "alias": None}
    refitted = CompactEncoder.from_state(config, encoder.to_tensors())
    corpora = [speaker.corpus for speaker in speakers]
    refitted.projection = fit_projection(refitted.projection, pool_crops(chunks), corpora)
    return refitted


def fit_projection(
    initial: nn.Linear, crops: SpeakerCrops, corpora: Sequence[str], *, steps: int = DEFAULT_STEPS
) -> nn.Linear:
    """Return a frozen layer that separates the speakers of `crops` better than `initial` does.

    Args:
        initial: The projection to start from, on the CPU. It is not modified.
        crops: The pooled statistics of the training audio.
        corpora: The corpus of each speaker.
        steps: The number of Adam steps of the fine-tuning.
    """
    std, mean = torch.std_mean(crops.pooled[::_ANALYSIS_STRIDE], dim=0)
    std = std.clamp_min(std.median() / 2)  # some hidden channels are almost never active
    inputs = F.pad(crops.pooled, (0, 1), value=1)
    inputs[:, :-1].sub_(mean).div_(std)
    sample = inputs[::_ANALYSIS_STRIDE]
    sampler = PairSampler(crops, corpora)

    initial_map = torch.column_stack([initial.weight * std, initial(mean)]).detach()
    tuned_map = _fine_tune_map(_normalize_map(initial_map, sample), inputs, sampler, steps)
    discriminant_map = _fit_discriminant(inputs, sampler, steps // _STEPS_PER_SCATTER_BATCH)
    joint_map = torch.cat(
        [_normalize_map(tuned_map, sample), _DISCRIMINANT_WEIGHT * _normalize_map(discriminant_map, sample)]
    )
    joint_embeddings = F.normalize(sample @ joint_map.T)
    _, directions = torch.linalg.eigh(joint_embeddings.T @ joint_embeddings)
    final_map = directions.flip(1)[:, :EMBEDDING_DIM].T @ joint_map

    # Checkpoints store the encoder as float16, so the weights are scaled back to their initial range.
    weight = final_map[:, :-1] / std
    scale = initial.weight.detach().norm() / weight.norm()
    weight = (scale * weight).half().float()
    bias = (scale * final_map[:, -1] - weight @ mean).half().float()
    projection = nn.Linear(initial.in_features, EMBEDDING_DIM)
    projection.load_state_dict({"weight": weight, "bias": bias})
    return projection.requires_grad_(False)


def _normalize_map(linear_map: Tensor, inputs: Tensor) -> Tensor:
    """Scale a map so that its outputs for `inputs` have a mean norm of 1."""
    return linear_map / (inputs @ linear_map.T).norm(dim=1).mean()


def _fine_tune_map(initial_map: Tensor, inputs: Tensor, sampler: PairSampler, steps: int) -> Tensor:
    """Minimize the contrastive loss plus the mean squared distance from the initial embeddings.

    The map is A + M A + D, for the initial map A. M and D start at zero.
    """
    mixing = torch.zeros(EMBEDDING_DIM, EMBEDDING_DIM, requires_grad=True)
    delta = torch.zeros_like(initial_map, requires_grad=True)
    delta_learning_rate = _RELATIVE_LEARNING_RATE * initial_map[:, :-1].std().item()
    optimizer = torch.optim.Adam(
        [{"params": [mixing], "lr": _MIXING_LEARNING_RATE}, {"params": [delta], "lr": delta_learning_rate}]
    )
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    rng = np.random.default_rng(0)
    for _ in range(steps):
        batch = inputs[sampler.sample_rows(rng)]
        initial_embeddings = batch @ initial_map.T
        corrections = initial_embeddings @ mixing.T + batch @ delta.T
        embeddings = initial_embeddings + corrections
        loss = (
            _compute_contrastive_loss(embeddings)
            + _compute_contrastive_loss(embeddings[..., :NESTED_EMBEDDING_DIM])
            + _ANCHOR_WEIGHT * corrections.square().sum(-1).mean()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return (initial_map + mixing @ initial_map + delta).detach()


def _compute_contrastive_loss(embeddings: Tensor) -> Tensor:
    """Return the additive-margin softmax loss of finding each crop's pair, in both directions.

    The logit of crops i and j is s (cos_ij - margin) if they have the same speaker, and s cos_ij otherwise.

    Args:
        embeddings: Two crops of each speaker, of shape (2, speakers, embedding_dim).
    """
    first, second = F.normalize(embeddings, dim=-1)
    logits = _SOFTMAX_SCALE * (first @ second.T - _MARGIN * torch.eye(len(first)))
    targets = torch.arange(len(first))
    return F.cross_entropy(logits, targets) + F.cross_entropy(logits.T, targets)


def _fit_discriminant(inputs: Tensor, sampler: PairSampler, batch_count: int) -> Tensor:
    """Return the directions v with the largest ratios v'Tv / v'(W + c C + ridge I)v.

    T is the total scatter of the clips, W is the scatter within a speaker, and C is the scatter of the
    corpora's means, which would otherwise pass for differences between speakers.
    """
    features = inputs[:, :-1]
    nuisance_scatter = torch.zeros(features.shape[1], features.shape[1])
    rng = np.random.default_rng(0)
    for _ in range(batch_count):
        first, second = features[sampler.sample_rows(rng)]
        differences = first - second
        corpus_mean = (first + second).mean(0) / 2
        nuisance_scatter.addmm_(differences.T, differences, alpha=0.5 / len(differences))
        nuisance_scatter.addr_(corpus_mean, corpus_mean, alpha=_CORPUS_SCATTER_WEIGHT)
    nuisance_scatter = nuisance_scatter / batch_count + _DISCRIMINANT_RIDGE * torch.eye(features.shape[1])
    total_scatter = features[sampler.first_clip_rows].T.cov()
    _, directions = scipy.linalg.eigh(total_scatter.numpy(), nuisance_scatter.numpy())
    return F.pad(torch.from_numpy(directions).T[-EMBEDDING_DIM:], (0, 1))
