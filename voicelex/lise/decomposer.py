"""`LISEDecomposer`, a scikit-learn transformer from speaker embeddings to non-negative component weights."""

import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data
from torch import Tensor

from voicelex.checkpoint.format import Checkpoint, Location, open_checkpoint, validate_tensors
from voicelex.checkpoint.model_card import create_model_card
from voicelex.encoders.base import Device, resolve_device
from voicelex.encoders.features import stack_embeddings
from voicelex.errors import CheckpointError, DataError, VoicelexError
from voicelex.lise.factorization import compute_principal_axes, factorize, solve_nonnegative_weights
from voicelex.lise.inputs import (
    collect_voice_inputs,
    compute_speaker_means,
    convert_like,
    to_float_tensor,
    translate_value_errors,
)
from voicelex.lise.protocols import ClipEncoder, VoiceDescription, get_encoder_fingerprint
from voicelex.lise.word_edits import compute_component_steps
from voicelex.runtime.devices import PerProcessPipeline
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.runtime.serialization import get_bundled_model_directory, load_default_pipeline

_MAX_FIT_SAMPLES = 50_000
# A direction counts toward the rank of the data if its variance exceeds this fraction of the largest.
_RANK_TOLERANCE = 1e-7


class DecomposerNotFittedError(VoicelexError, NotFittedError):
    """A decomposer was used before `fit` was called."""


class LISEDecomposer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Approximates a speaker embedding by `origin_ + weights @ components_`, with non-negative weights.

    The input `X` is an array of shape (n_samples, embedding_dim) from any encoder, or else clips or
    Descriptions. A torch tensor is processed on its device, and the result is then also a tensor.

    Args:
        n_components: The number of components.
        sparsity: The target fraction of weights that are zero.
        orthogonality: The coefficient of the penalty ‖WᵀW − I‖², where Wᵀ is `components_`.
        max_iter: The number of epochs, which scales the number of optimization steps.
        random_state: Selects the subsample to fit when there are more than 50,000 rows. Fitting is
            otherwise deterministic.
        predictor: Embeds audio and identifies the encoder. None selects the bundled encoder.

    Attributes:
        components_: Shape (n_components, embedding_dim), in descending order of explained variance.
        origin_: Shape (embedding_dim,), the embedding whose weights are all zero.
        weight_means_: Shape (n_components,), the mean of each weight in the training data.
        weight_stds_: Shape (n_components,), the standard deviation of each weight in the training data.
        explained_variance_ratio_: Shape (n_components,), the fraction of variance that each explains.
        encoder_fingerprint_: The encoder of the training embeddings, or None if it is unknown.
        component_names_: A name for each component, or None if they have not been named.
    """

    # Class-level defaults, because scikit-learn allows `__init__` to set only its parameters.
    _device: Device = None
    _bundled_pipeline: PerProcessPipeline | None = None

    def __init__(
        self,
        n_components: int = 35,
        *,
        sparsity: float = 0.05,
        orthogonality: float = 0.05,
        max_iter: int = 200,
        random_state: Any = None,
        predictor: ClipEncoder | None = None,
    ) -> None:
        self.n_components = n_components
        self.sparsity = sparsity
        self.orthogonality = orthogonality
        self.max_iter = max_iter
        self.random_state = random_state
        self.predictor = predictor

    def fit(self, X: Any, y: Any = None, *, speakers: Sequence[Any] | None = None) -> Self:
        """Fit the origin and the components.

        Args:
            X: Embeddings, clips or Descriptions.
            y: Ignored. It is present for compatibility with scikit-learn.
            speakers: A label for each row of `X`. If given, the decomposer is fitted on each speaker's mean
                embedding, as in the paper.
        """
        self._validate_parameters()
        embeddings, encoder_fingerprint = self._prepare_input(X, is_fitting=True)
        if speakers is not None:
            embeddings = compute_speaker_means(embeddings, speakers)
        if len(embeddings) > _MAX_FIT_SAMPLES:
            permutation = check_random_state(self.random_state).permutation(len(embeddings))
            embeddings = embeddings[permutation[:_MAX_FIT_SAMPLES]]
        self._validate_rank(embeddings)

        origin, components = factorize(
            embeddings,
            self.n_components,
            sparsity=self.sparsity,
            orthogonality=self.orthogonality,
            epochs=self.max_iter,
        )
        weights = solve_nonnegative_weights(embeddings, origin, components)
        residuals = embeddings - origin - weights @ components
        total_explained_ratio = 1 - residuals.var(0).sum() / embeddings.var(0).sum()
        explained_ratios = total_explained_ratio * weights.var(0) / weights.var(0).sum()
        self._set_fitted_attributes(
            components=components.numpy(force=True),
            origin=origin.numpy(force=True),
            weight_means=weights.mean(0).numpy(force=True),
            weight_stds=weights.std(0).numpy(force=True),
            explained_variance_ratio=explained_ratios.numpy(force=True),
            encoder_fingerprint=encoder_fingerprint,
            component_names=None,
        )
        return self

    def transform(self, X: Any) -> Any:
        """Return the non-negative least-squares weights of `X`, of shape (n_samples, n_components)."""
        embeddings, _ = self._prepare_input(X)
        return convert_like(X, self._solve_weights(embeddings))

    def inverse_transform(self, X: Any) -> Any:
        """Map (n_samples, n_components) weights to embeddings of shape (n_samples, embedding_dim)."""
        self._validate_fitted()
        weights = X if isinstance(X, Tensor) else torch.tensor(np.asarray(X))
        weights = torch.atleast_2d(to_float_tensor(weights))
        component_count = len(self.components_)
        if weights.shape[1:] != (component_count,) or not weights.isfinite().all():
            raise DataError(
                f"X must contain finite weights of shape (n, {component_count}); its shape is "
                f"{tuple(weights.shape)}."
            )
        origin, components = self._get_basis_like(weights)
        return convert_like(X, origin + weights @ components)

    def edit(self, X: Any, changes: Mapping[Any, float] | str, *, relative: bool = False) -> Any:
        """Return embeddings in which some weights are changed and the other weights and residual are not.

        Args:
            X: Embeddings, clips or Descriptions.
            changes: Maps a component index to its new weight, or a word such as "deeper" to a number of
                standard deviations. A word moves the components whose names are related to it. A word
                alone means `{word: 1.0}`.
            relative: If true, the value of an index is instead an increment in standard deviations of that
                weight. The resulting weights are clipped at zero.
        """
        embeddings, _ = self._prepare_input(X)
        if isinstance(changes, str):
            changes = {changes: 1.0}
        weights = self._solve_weights(embeddings)
        new_weights = weights.clone()
        for key, value in changes.items():
            if isinstance(key, str):
                new_weights += torch.tensor(self._compute_word_increments(key, value)).to(weights)
                continue
            self._validate_change(key, value, relative=relative)
            if relative:
                new_weights[:, key] += value * float(self.weight_stds_[key])
            else:
                new_weights[:, key] = value
        _, components = self._get_basis_like(embeddings)
        return convert_like(X, embeddings + (new_weights.relu() - weights) @ components)

    def to_embeddings(self, X: Any) -> Any:
        """Return `X` as validated embeddings of shape (n_samples, embedding_dim), encoding any audio."""
        embeddings, _ = self._prepare_input(X)
        return convert_like(X, embeddings)

    @classmethod
    def from_pretrained(
        cls,
        location: Location | None = None,
        *,
        revision: str | None = None,
        predictor: ClipEncoder | None = None,
        device: Device = None,
    ) -> Self:
        """Load a fitted decomposer.

        Args:
            location: A directory or Hub id. None selects the bundled decomposer for `predictor`'s encoder.
            revision: The Hub branch, tag or commit.
            predictor: Embeds audio. Its encoder must be the one that the decomposer was fitted on.
            device: The device on which audio is embedded if `predictor` is None.
        """
        predictor_encoder = get_encoder_fingerprint(predictor) if predictor else None
        if location is None:
            location = get_bundled_model_directory("lise", predictor_encoder)
        with open_checkpoint(location, "lise", revision=revision) as checkpoint:
            decomposer = cls._from_checkpoint(checkpoint, predictor)
        decomposer._device = resolve_device(device)
        if predictor_encoder and decomposer.encoder_fingerprint_:
            decomposer.validate_encoder(predictor_encoder)
        return decomposer

    def save_pretrained(self, folder: Location) -> Path:
        """Write a checkpoint to the directory `folder` and return its path."""
        return self.to_checkpoint().save(folder)

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload a checkpoint to the Hugging Face Hub and return the commit's URL."""
        return self.to_checkpoint().push(repo_id, private=private, token=token)

    def to_checkpoint(self) -> Checkpoint:
        """Return the fitted state and a model card as a checkpoint."""
        self._validate_fitted()
        component_count, embedding_dim = self.components_.shape
        settings = {
            "n_components": component_count,
            "sparsity": float(self.sparsity),
            "orthogonality": float(self.orthogonality),
            "max_iter": int(self.max_iter),
        }
        if isinstance(self.random_state, numbers.Integral):
            settings["random_state"] = int(self.random_state)
        config = {
            "settings": settings,
            "width": embedding_dim,
            "encoder_fingerprint": self.encoder_fingerprint_,
            "names": self.component_names_,
        }
        tensors = {
            "components_": self.components_,
            "origin_": self.origin_,
            "weight_means_": self.weight_means_,
            "weight_deviations_": self.weight_stds_,
            "explained_variance_ratio_": self.explained_variance_ratio_,
        }
        summary = (
            f"{component_count} non-negative components of {embedding_dim}-dimensional speaker embeddings. "
            f"They explain {self.explained_variance_ratio_.sum():.0%} of\n"
            "the variance that they were fitted on. Load it with `voicelex.LISEDecomposer.from_pretrained`.\n"
        )
        card = create_model_card(
            "A LISE decomposer", summary, tags=["speech", "speaker-embeddings", "interpretability"]
        )
        return Checkpoint(kind="lise", config=config, tensors=tensors, card=card)

    def validate_encoder(self, fingerprint: str) -> None:
        """Raise `CheckpointError` unless the decomposer was fitted on the encoder with `fingerprint`."""
        self._validate_fitted()
        if self.encoder_fingerprint_ is None:
            raise CheckpointError(
                "this decomposer was fitted on bare embeddings, so it takes only those. To use it on "
                "audio, fit it on audio or with LISEDecomposer(predictor=...)."
            )
        if fingerprint != self.encoder_fingerprint_:
            raise CheckpointError(
                f"this decomposer belongs to the encoder with fingerprint {self.encoder_fingerprint_}, "
                f"not {fingerprint}. Pass that encoder's predictor, or fit a decomposer for this one."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @classmethod
    def _from_checkpoint(cls, checkpoint: Checkpoint, predictor: ClipEncoder | None) -> Self:
        config = checkpoint.config
        tensors = checkpoint.tensors
        settings = config["settings"]
        component_count = settings["n_components"]
        embedding_dim = config["width"]
        expected_shapes = {
            "components_": (component_count, embedding_dim),
            "origin_": (embedding_dim,),
            "weight_means_": (component_count,),
            "weight_deviations_": (component_count,),
            "explained_variance_ratio_": (component_count,),
        }
        validate_tensors(tensors, expected_shapes, "the decomposer")
        decomposer = cls(
            n_components=component_count,
            sparsity=settings["sparsity"],
            orthogonality=settings["orthogonality"],
            max_iter=settings["max_iter"],
            random_state=settings.get("random_state"),
            predictor=predictor,
        )
        decomposer._set_fitted_attributes(
            components=tensors["components_"],
            origin=tensors["origin_"],
            weight_means=tensors["weight_means_"],
            weight_stds=tensors["weight_deviations_"],
            explained_variance_ratio=tensors["explained_variance_ratio_"],
            encoder_fingerprint=config["encoder_fingerprint"],
            component_names=config["names"],
        )
        return decomposer

    def _set_fitted_attributes(
        self,
        *,
        components: np.ndarray,
        origin: np.ndarray,
        weight_means: np.ndarray,
        weight_stds: np.ndarray,
        explained_variance_ratio: np.ndarray,
        encoder_fingerprint: str | None,
        component_names: list[str] | None,
    ) -> None:
        self.components_ = np.array(components)
        self.origin_ = np.array(origin)
        self.weight_means_ = np.array(weight_means)
        self.weight_stds_ = np.array(weight_stds)
        self.explained_variance_ratio_ = np.array(explained_variance_ratio)
        self.encoder_fingerprint_ = encoder_fingerprint
        self.component_names_ = component_names
        # scikit-learn expects these attributes.
        self._n_features_out, self.n_features_in_ = components.shape
        self.n_iter_ = self.max_iter

    def _validate_parameters(self) -> None:
        for name, value in (("n_components", self.n_components), ("max_iter", self.max_iter)):
            if not isinstance(value, numbers.Integral) or value < 1:
                raise DataError(f"{name} is {value!r}; expected an integer of at least 1.")
        if not 0 <= self.sparsity < 1:
            raise DataError(f"sparsity is {self.sparsity!r}; expected at least 0 and less than 1.")
        if not self.orthogonality > 0:
            raise DataError(f"orthogonality is {self.orthogonality!r}; expected more than 0.")

    def _validate_rank(self, embeddings: Tensor) -> None:
        """Raise `DataError` if the centered `embeddings` span fewer than `n_components` dimensions."""
        sample_count, embedding_dim = embeddings.shape
        if self.n_components > min(sample_count - 1, embedding_dim):
            raise DataError(
                f"n_components={self.n_components} needs more samples than that, and at least as many "
                f"features; got n_samples={sample_count}, n_features={embedding_dim}. Reduce n_components."
            )
        variances, _ = compute_principal_axes(embeddings - embeddings.mean(0), self.n_components)
        rank = int((variances > _RANK_TOLERANCE * variances[0]).sum())
        if rank < self.n_components:
            raise DataError(
                f"n_components={self.n_components}, but the embeddings vary in only {rank} directions. "
                "Reduce n_components."
            )

    def _compute_word_increments(self, word: str, amount: float) -> np.ndarray:
        """Return the (n_components,) change of weights for `amount` standard deviations of `word`."""
        if not np.isfinite(amount):
            raise DataError(f"changes contains {word!r}: {amount}; expected a finite value.")
        if self.component_names_ is None:
            raise DataError(
                f"changes contains the word {word!r}, but the components have no names. Pass an index, or "
                "name them with voicelex.lise.naming.assign_component_names."
            )
        return amount * compute_component_steps(word, self.component_names_) * self.weight_stds_

    def _validate_change(self, index: Any, value: float, *, relative: bool) -> None:
        component_count = len(self.components_)
        is_valid_index = isinstance(index, numbers.Integral) and 0 <= int(index) < component_count
        if not is_valid_index or not np.isfinite(value):
            raise DataError(
                f"changes contains {index!r}: {value}; expected a component from 0 to {component_count - 1} "
                "and a finite value."
            )
        if value < 0 and not relative:
            raise DataError(f"a weight cannot be {value}. To lower one, pass relative=True.")

    def _validate_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise DecomposerNotFittedError(
                "this LISEDecomposer is not fitted yet. Call fit(), or from_pretrained()."
            )

    def _get_basis_like(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """Return the origin and the components with the dtype and device of `tensor`."""
        return torch.tensor(self.origin_).to(tensor), torch.tensor(self.components_).to(tensor)

    def _solve_weights(self, embeddings: Tensor) -> Tensor:
        origin, components = self._get_basis_like(embeddings)
        with torch.autocast(embeddings.device.type, enabled=False):
            return solve_nonnegative_weights(embeddings, origin, components)

    def _prepare_input(self, X: Any, *, is_fitting: bool = False) -> tuple[Tensor, str | None]:
        """Return `X` as validated embeddings, and the fingerprint of their encoder if it is known."""
        if not is_fitting:
            self._validate_fitted()
        encoder_fingerprint = get_encoder_fingerprint(self.predictor) if self.predictor else None
        voice_inputs = collect_voice_inputs(X)
        if voice_inputs and is_fitting:
            X, encoder_fingerprint = self._embed_inputs(voice_inputs, requested_fingerprint=None)
        elif voice_inputs:
            X, encoder_fingerprint = self._embed_inputs(voice_inputs, self.encoder_fingerprint_)
            self.validate_encoder(encoder_fingerprint)
        return self._validate_embeddings(X, is_fitting=is_fitting), encoder_fingerprint

    def _validate_embeddings(self, X: Any, *, is_fitting: bool) -> Tensor:
        with translate_value_errors():
            if not isinstance(X, Tensor):
                array = validate_data(self, X, reset=is_fitting, dtype=[np.float64, np.float32])
                return torch.from_numpy(np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"]))
            if X.ndim != 2 or not X.isfinite().all():
                raise ValueError(
                    "X must contain (n, embedding_dim) embeddings without NaN or infinity; its shape is "
                    f"{tuple(X.shape)}."
                )
            validate_data(self, X, reset=is_fitting, skip_check_array=True)
            return to_float_tensor(X.detach())

    def _embed_inputs(
        self, voice_inputs: list[Any], requested_fingerprint: str | None
    ) -> tuple[np.ndarray, str]:
        """Return the embeddings of clips or Descriptions, and the fingerprint of their encoder.

        Without a predictor, `requested_fingerprint` selects which of the bundled encoders embeds the clips.
        """
        descriptions: Sequence[VoiceDescription]
        if all(isinstance(item, VoiceDescription) for item in voice_inputs):
            descriptions = voice_inputs
        elif self.predictor is not None:
            descriptions = self.predictor.describe_batch(voice_inputs)
        else:
            pipeline = self._get_bundled_pipeline(requested_fingerprint)
            return stack_embeddings(pipeline.encode_clips_or_raise(voice_inputs)), pipeline.fingerprint

        fingerprints = {get_encoder_fingerprint(description) for description in descriptions}
        if len(fingerprints) > 1:
            raise CheckpointError(
                f"these Descriptions come from different encoders: {sorted(fingerprints)}. "
                "Describe all clips with the same predictor."
            )
        return np.array([description.embedding for description in descriptions]), fingerprints.pop()

    def _get_bundled_pipeline(self, encoder_fingerprint: str | None) -> EncoderPipeline:
        cached = self._bundled_pipeline
        if cached is None or cached.pipeline.fingerprint != encoder_fingerprint:
            pipeline = load_default_pipeline(self._device, encoder_fingerprint)
            cached = PerProcessPipeline.from_pipeline(pipeline, self._device)
            self._bundled_pipeline = cached
        return cached.pipeline
