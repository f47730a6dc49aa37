"""`VoiceSteerer`, which edits a synthesizer's speaker vectors and designs new ones from a prompt."""

import numbers
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from voicelex.audio.source import Audio, validate_clip_collection
from voicelex.checkpoint.format import Location, open_checkpoint
from voicelex.conditioning import create_rng
from voicelex.description import Description, validate_fingerprints
from voicelex.encoders.base import to_numpy, validate_embeddings
from voicelex.errors import CheckpointError, DataError, VocabularyError, VoicelexError
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.predictor import AttributePredictor, get_engine
from voicelex.runtime.serialization import get_bundled_model_directory
from voicelex.tts.design import Candidate, predict_candidates, rank_candidates, render_candidates
from voicelex.tts.fitted_voices import FittedVoices
from voicelex.tts.search import VoiceSearch

MIN_VOICE_COUNT = 8
# Steering holds these axes constant, unless the change involves them.
_CONTROL_AXES = ("masculine", "pitch", "pitch-movement", "pace", "brightness")
# A clause involves the axes whose weights exceed this fraction of its largest weight.
_MIN_RELATIVE_AXIS_WEIGHT = 0.25
_RIDGE_PENALTY = 0.1
# Limits the compensation for ridge shrinkage to a factor of 5.
_MIN_SHRINKAGE = 0.2
# When a reference voice is imitated, a control axis counts this many times as much as another axis.
_CONTROL_AXIS_WEIGHT = 4.0
# The ridge penalty of that imitation for each fitted voice, in squared standard deviations of real voices.
_IMITATION_PENALTY = 0.3


class VoiceSteerer:
    """Regresses a synthesizer's speaker vectors on the attributes of its voices, to edit and design them.

    Args:
        predictor: Describes the synthesizer's audio. The default is the bundled model.
        lise: Defines the numbered components. The default is the bundled decomposer.
    """

    def __init__(
        self, predictor: AttributePredictor | None = None, *, lise: LISEDecomposer | None = None
    ) -> None:
        self.predictor = predictor or AttributePredictor.from_pretrained()
        self._lise = lise
        self._voices: FittedVoices | None = None

    def fit(
        self, speaker_vectors: Any, clips: Sequence[Audio | Description], *, sample_rate: int | None = None
    ) -> Self:
        """Fit on at least `MIN_VOICE_COUNT` of the synthesizer's voices.

        Args:
            speaker_vectors: The synthesizer's vectors, of shape (voices, ...).
            clips: For each vector, audio synthesized from it, or the Description of that audio.
            sample_rate: In Hz, for the clips that are arrays or tensors.
        """
        validate_clip_collection(clips)
        try:
            speaker_vectors = np.array([to_numpy(vector) for vector in speaker_vectors], dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise DataError(f"speaker_vectors must be arrays of one shape ({error}).") from error
        voice_count = len(speaker_vectors)
        if voice_count != len(clips) or voice_count < MIN_VOICE_COUNT:
            raise DataError(
                f"got {voice_count} speaker vectors and {len(clips)} clips; expected one of each for "
                f"at least {MIN_VOICE_COUNT} voices."
            )
        validate_embeddings(speaker_vectors.reshape(voice_count, -1))
        descriptions = [self._describe_clip(clip, sample_rate) for clip in clips]
        voice_space = get_engine(self.predictor).vector_space
        self._voices = FittedVoices.from_descriptions(voice_space, speaker_vectors, descriptions)
        return self

    def design(
        self,
        prompt: str,
        count: int = 4,
        seed: int = 0,
        synthesize: Callable[[np.ndarray], Audio | Description] | None = None,
        *,
        refinements: int = 4,
        sample_rate: int | None = None,
    ) -> list[Candidate]:
        """Return `count` distinct new voices that fit `prompt`, best first.

        They stay within the spread of the fitted voices. Clauses that are out of the synthesizer's reach
        are logged, and listed in each candidate's `out_of_reach`.

        Args:
            prompt: A description of the voice, such as "an elderly man, deep and raspy".
            count: The number of candidates.
            seed: Another seed gives other voices.
            synthesize: Renders a speaker vector, and returns audio or its Description. With it, each match
                is measured and the candidates are refined. Without it, each match is a prediction.
            refinements: The most calls to `synthesize` beyond one for each candidate.
            sample_rate: In Hz, if `synthesize` returns an array or tensor alone.
        """
        for name, value, minimum in (("count", count, 1), ("refinements", refinements, 0)):
            if not isinstance(value, numbers.Integral) or value < minimum:
                raise DataError(f"{name} is {value!r}; expected an integer of at least {minimum}.")
        if synthesize is not None and not callable(synthesize):
            raise DataError(f"synthesize is {synthesize!r}; expected a function of a speaker vector.")
        voices = self._get_voices()
        query = voices.voice_space.compile_query(prompt)

        @torch.no_grad()
        def render_voice(speaker_vector: np.ndarray) -> tuple[Any, Description]:
            assert synthesize is not None
            audio = synthesize(speaker_vector)
            return audio, self._describe_clip(audio, sample_rate)

        # The search needs gradients, also if the caller has disabled them.
        with torch.inference_mode(False), torch.enable_grad():
            search = VoiceSearch(voices, query, create_rng(seed))
            if synthesize is None:
                candidates = predict_candidates(search, count)
            else:
                candidates = render_candidates(search, render_voice, count, refinements)
        return rank_candidates(candidates, search)

    def steer(self, speaker_vector: Any, change: str | int | Description, amount: float = 1.0) -> Any:
        """Return a moved copy of a speaker vector, or of a batch of them.

        Args:
            speaker_vector: An array or tensor whose last dimensions are those of the fitted vectors.
            change: A phrase such as "deeper", the index of a LISE component, or a reference clip's
                Description.
            amount: The size of the move in standard deviations of real voices. For a Description, it is
                the fraction of the way to the synthesizer's imitation of that voice. It may be negative.
        """
        expected_shape = self._get_voices().centered_speaker_vectors.shape[1:]
        shape = tuple(np.shape(speaker_vector))
        if shape[-len(expected_shape) :] != expected_shape:
            raise DataError(f"speaker_vector has shape {shape}; expected it to end in {expected_shape}.")
        if not np.isfinite(amount):
            raise DataError(f"amount is {amount}; expected a finite number.")
        if not isinstance(speaker_vector, torch.Tensor):
            speaker_vector = np.asarray(speaker_vector)

        if isinstance(change, Description):
            direction = _convert_like(speaker_vector, self._imitate_voice(change)) - speaker_vector
        else:
            direction = _convert_like(speaker_vector, self.compute_direction(change))
        return speaker_vector + float(amount) * direction

    def compute_direction(self, change: str | int) -> np.ndarray:
        """Return the change of speaker vector for one standard deviation of `change`.

        It comes from a ridge regression of the speaker vectors on the requested traits. The control axes
        that `change` does not involve are covariates, so the direction leaves them approximately constant.
        """
        voices = self._get_voices()
        if isinstance(change, str):
            constraints = voices.voice_space.compile_query(change, with_classes=False).constraints
            traits = constraints.compute_z_scores(voices.voice_vectors)
            steps = constraints.steering_steps
            if not steps.any():
                raise VocabularyError(f"change={change!r} asks for no change. Try a word such as 'deeper'.")
            controls = voices.voice_vectors[:, self._select_control_axes(constraints.directions)]
        else:
            traits = self._compute_component_weights(change)
            steps = np.ones(1)
            controls = voices.voice_vectors[:, :0]  # a component may involve any axis
        voice_weights = _solve_voice_weights(traits, controls, steps)
        return np.tensordot(voice_weights.astype(np.float32), voices.centered_speaker_vectors, 1)

    def save_pretrained(self, folder: Location) -> Path:
        """Write the fitted voices and the model's fingerprint to the directory `folder`."""
        return self._get_voices().to_checkpoint().save(folder)

    @classmethod
    def from_pretrained(
        cls,
        location: Location,
        *,
        revision: str | None = None,
        predictor: AttributePredictor | None = None,
        lise: LISEDecomposer | None = None,
    ) -> Self:
        """Load a steerer from a directory or a Hugging Face Hub id.

        `predictor` must be the model that it was fitted with, or a compatible later one.
        """
        steerer = cls(predictor, lise=lise)
        with open_checkpoint(location, "steerer", revision=revision) as checkpoint:
            model_fingerprint = checkpoint.config["fingerprint"]
            space = get_engine(steerer.predictor).find_vector_space(model_fingerprint)
            if space is None:
                raise CheckpointError(
                    f"{location} was fitted with weights {model_fingerprint}, not "
                    f"{steerer.predictor.fingerprint}. Pass that predictor, or fit again."
                )
            steerer._voices = FittedVoices.from_checkpoint(checkpoint, space)
        return steerer

    def _get_voices(self) -> FittedVoices:
        if self._voices is None:
            raise VoicelexError("this VoiceSteerer is not fitted yet. Call fit(speaker_vectors, clips).")
        return self._voices

    def _describe_clip(self, clip: Audio | Description, sample_rate: int | None) -> Description:
        if not isinstance(clip, Description):
            return self.predictor.describe(clip, sample_rate=sample_rate)
        validate_fingerprints([clip], self.predictor.fingerprint)
        return clip

    def _imitate_voice(self, description: Description) -> np.ndarray:
        """Return the speaker vector, within the fitted voices' spread, whose voice is nearest `description`.

        Ridge regression expresses the reference's voice axes as a weighted sum of the fitted voices', and
        the same weights are applied to their speaker vectors.
        """
        voices = self._get_voices()
        voice_space = voices.voice_space
        axis_weights = voice_space.voice_axis_mask / voice_space.standard_deviations
        axis_weights[np.isin(voice_space.axes, _CONTROL_AXES)] *= _CONTROL_AXIS_WEIGHT
        mean_vector = voices.voice_vectors.mean(axis=0)
        traits = ((voices.voice_vectors - mean_vector) * axis_weights).astype(float)
        target = (voice_space.project_description(description) - mean_vector) * axis_weights
        penalty = _IMITATION_PENALTY * len(traits) * np.eye(len(target))
        voice_weights = traits @ np.linalg.solve(traits.T @ traits + penalty, target)
        speaker_space = voices.speaker_space
        point = torch.from_numpy(voice_weights) @ speaker_space.points
        return speaker_space.to_speaker_vector(speaker_space.clip_points(point))

    def _select_control_axes(self, directions: np.ndarray) -> list[int]:
        """Return the indices of the control axes that none of `directions` (clauses, axes) involves."""
        axes = self._get_voices().voice_space.axes
        magnitudes = np.abs(directions)
        thresholds = _MIN_RELATIVE_AXIS_WEIGHT * magnitudes.max(axis=1, keepdims=True)
        is_involved = (magnitudes > thresholds).any(axis=0)
        if "feminine" in axes and "masculine" in axes:
            is_involved[axes.index("masculine")] |= is_involved[axes.index("feminine")]
        return [index for index, axis in enumerate(axes) if axis in _CONTROL_AXES and not is_involved[index]]

    def _compute_component_weights(self, component: int) -> np.ndarray:
        """Return the fitted voices' weights on one LISE component, (voices, 1) in standard deviations."""
        # The stored embeddings may come from an earlier encoder than the predictor's.
        encoder_fingerprint = self._get_voices().voice_space.fingerprint.partition("-")[0]
        lise = self._lise
        if lise is None:
            lise = LISEDecomposer.from_pretrained(get_bundled_model_directory("lise", encoder_fingerprint))
        if lise.encoder_fingerprint_:
            lise.validate_encoder(encoder_fingerprint)
        if not isinstance(component, int | np.integer) or not 0 <= component < lise.n_components:
            raise DataError(
                f"change is {component!r}; expected a phrase, a Description, or a component from 0 to "
                f"{lise.n_components - 1}."
            )
        weights = lise.transform(self._get_voices().embeddings)
        return weights[:, [component]] / lise.weight_stds_[component]


def _convert_like(template: np.ndarray | torch.Tensor, array: np.ndarray) -> Any:
    """Return `array` as a tensor with the dtype and device of `template`, if that is a tensor."""
    return torch.from_numpy(array).to(template) if isinstance(template, torch.Tensor) else array


def _solve_voice_weights(traits: np.ndarray, controls: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return weights (voices,) whose sum of voices moves `traits` by `steps` and `controls` by about 0.

    For the centered design matrix X = [traits, standardized controls] and G = X.T @ X, the ridge solution is
    w = X @ inv(G + penalty * diag(G)) @ [steps, 0].

    Args:
        traits: (voices, traits) the values to change.
        controls: (voices, controls) the values to hold constant.
        steps: (traits,) the requested changes.
    """
    design_matrix = np.hstack([traits, controls / (controls.std(axis=0) + 1e-9)])
    design_matrix = design_matrix - design_matrix.mean(axis=0)
    gram = design_matrix.T @ design_matrix
    regularized_gram = gram + _RIDGE_PENALTY * np.diag(np.diag(gram) + 1e-9)
    weights = design_matrix @ np.linalg.solve(regularized_gram, np.pad(steps, (0, controls.shape[1])))

    # The penalty shrinks the move, so rescale it to the requested size along `steps`.
    achieved_size = weights @ design_matrix[:, : len(steps)] @ steps
    weights *= steps @ steps / max(achieved_size, _MIN_SHRINKAGE * steps @ steps)
    return weights
