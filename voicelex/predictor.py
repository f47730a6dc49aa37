"""`AttributePredictor`, the public interface that scores audio against words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
import torch

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Audio, to_clip, validate_clip_collection
from voicelex.audio.validation import is_number_in_range
from voicelex.audio.windows import read_windows
from voicelex.checkpoint.format import Location
from voicelex.description import Description, DiarizedSpeaker, Explanation, TimedDescription
from voicelex.encoders.backbone_config import ModelSize
from voicelex.encoders.base import Device, SpeakerEncoder, validate_embeddings
from voicelex.encoders.compact.precision import Precision
from voicelex.encoders.features import ClipFeatures
from voicelex.engine import InferenceEngine, ReferenceVoices, VocabularyWords
from voicelex.errors import AudioError, VoicelexError
from voicelex.model import ModelComponents, load_model
from voicelex.prompts.query import try_compile_query
from voicelex.scoring.directions import UNSUPPORTED
from voicelex.text.backends import TextBackend
from voicelex.voice_module import VoiceModule

if TYPE_CHECKING:
    from voicelex.conditioning import Conditioning

_MIN_WINDOW_SECONDS = 1
_MAX_WINDOW_SECONDS = 600


class AttributePredictor:
    """Scores how well words and phrases describe a voice. Create one with `from_pretrained()`.

    The `describe*` methods share these arguments:

    - `vocab`: the words or phrases to score. The default is `words`.
    - `sample_rate`: in Hz. It is required for arrays and tensors.
    - `channel`: the index of the channel to use. By default the channels are mixed.
    - `reference`: the voices that scores are relative to: "all", "female", "male" or a list of Descriptions.
    """

    def __init__(
        self,
        components: ModelComponents,
        *,
        text_backend: TextBackend | str | None = None,
        max_batch_seconds: float | None = None,
    ) -> None:
        self._engine = InferenceEngine(
            components, text_backend=text_backend, max_batch_seconds=max_batch_seconds
        )

    @classmethod
    def from_pretrained(
        cls,
        location: Location | None = None,
        *,
        size: ModelSize = "base",
        head: str | None = None,
        revision: str | None = None,
        device: Device = None,
        precision: Precision = "auto",
        text_backend: TextBackend | str | None = None,
        encoder: SpeakerEncoder | None = None,
        max_batch_seconds: float | None = None,
    ) -> Self:
        """Load a model.

        Args:
            location: A directory or a Hugging Face Hub id. None loads the bundled model.
            size: The bundled model to load. "base" works offline. "large" also scores accents and languages,
                and downloads whisper-small (967 MB) at first use. A model at `location` has its own size.
            head: The name of a head in the checkpoint, such as "paper". The default is its first head.
            revision: A branch, tag or commit of the Hub repository.
            device: The torch device. None selects CUDA in each process that can use it.
            precision: "auto" for this processor's fastest arithmetic, or "float32".
            text_backend: The model that embeds words outside the lexicon.
            encoder: Required only for a model that was trained on your own encoder object.
            max_batch_seconds: The most audio in one forward pass, padding included. The default is 36 on a
                CPU and 600 on a GPU, where it is halved whenever memory runs out.
        """
        components = load_model(
            location,
            size=size,
            head_name=head,
            revision=revision,
            device=device,
            precision=precision,
            encoder=encoder,
        )
        return cls(components, text_backend=text_backend, max_batch_seconds=max_batch_seconds)

    @property
    def words(self) -> tuple[str, ...]:
        """The words that annotators rated, which are the default vocabulary."""
        return self._engine.head.words

    @property
    def axes(self) -> tuple[str, ...]:
        """The name of each element of a voice vector."""
        return self._engine.head.axes

    @property
    def size(self) -> ModelSize:
        """The model's size: "large" if it has a backbone, and otherwise "base"."""
        return self._engine.size

    @property
    def device(self) -> torch.device:
        """The encoder's device in the current process."""
        return self._engine.device

    @property
    def fingerprint(self) -> str:
        """The identifier of the weights. Results are comparable only if it is equal."""
        return self._engine.fingerprint

    def describe(
        self,
        audio: Audio,
        vocab: VocabularyWords = None,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
    ) -> Description:
        """Describe one clip: a path, bytes, a binary file, an array or a `datasets` row."""
        return self.describe_batch(
            [audio], vocab, sample_rate=sample_rate, channel=channel, reference=reference
        )[0]

    @overload
    def describe_batch(
        self,
        clips: Iterable[Audio],
        vocab: VocabularyWords = None,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
        errors: Literal["raise"] = "raise",
    ) -> list[Description]: ...

    @overload
    def describe_batch(
        self,
        clips: Iterable[Audio],
        vocab: VocabularyWords = None,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
        errors: Literal["return"],
    ) -> list[Description | AudioError]: ...

    def describe_batch(
        self,
        clips: Iterable[Audio],
        vocab: VocabularyWords = None,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
        errors: Literal["raise", "return"] = "raise",
    ) -> Sequence[Description | AudioError]:
        """Describe many clips, and return a list with one result for each, in order.

        With `errors="raise"`, the first clip that is unreadable or has no speech raises an AudioError that
        gives its index. With `errors="return"`, that clip's result is its AudioError, and the other clips
        are still described. An invalid `vocab` or `reference` always raises.
        """
        if errors not in ("raise", "return"):
            raise VoicelexError(f"errors is {errors!r}; expected 'raise' or 'return'.")
        validate_clip_collection(clips)
        vocabulary = self._engine.build_vocabulary(vocab, reference)
        if errors == "raise":
            clip_features = self._engine.encode_or_raise(clips, sample_rate=sample_rate, channel=channel)
            return list(self._engine.describe_features(clip_features, vocabulary))

        results = list(self._engine.encode(clips, sample_rate=sample_rate, channel=channel))
        valid_features = [result for result in results if isinstance(result, ClipFeatures)]
        descriptions = self._engine.describe_features(valid_features, vocabulary)
        return [result if isinstance(result, AudioError) else next(descriptions) for result in results]

    def describe_speaker(
        self,
        clips: Iterable[Audio],
        vocab: VocabularyWords = None,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
    ) -> Description:
        """Describe one speaker from all their clips, each weighted by its seconds of speech.

        Clips with multiple speakers are excluded, unless all the clips have them.
        """
        validate_clip_collection(clips)
        vocabulary = self._engine.build_vocabulary(vocab, reference)
        clip_features = list(self._engine.encode_or_raise(clips, sample_rate=sample_rate, channel=channel))
        if not clip_features:
            raise AudioError("describe_speaker got no clips. Pass at least one.")
        return self._engine.describe_pooled_features(clip_features, vocabulary)

    def describe_conversation(
        self,
        audio: Audio,
        vocab: VocabularyWords = None,
        *,
        speakers: int | None = None,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
    ) -> list[DiarizedSpeaker]:
        """Diarize a recording, and return each speaker's Description and turns in order of appearance.

        `speakers` is the number of speakers. By default it is estimated.
        """
        from voicelex.runtime.conversation import encode_conversation

        pipeline = self._engine.pipeline
        if pipeline.external_encoder:
            raise VoicelexError(
                "describe_conversation needs a model on the default encoder, but this model has an external "
                "encoder. Use AttributePredictor.from_pretrained() for conversations."
            )
        vocabulary = self._engine.build_vocabulary(vocab, reference)
        clip = to_clip(audio, sample_rate=sample_rate, channel=channel)
        try:
            tracks = encode_conversation(pipeline, clip, speakers)
        except AudioError as error:
            raise AudioError(f"{clip.name}: {error}.") from error
        descriptions = self._engine.describe_features([track.features for track in tracks], vocabulary)
        return [
            DiarizedSpeaker(description, track.turns, track.channel)
            for description, track in zip(descriptions, tracks, strict=True)
        ]

    def describe_over_time(
        self,
        audio: Audio,
        vocab: VocabularyWords = None,
        *,
        seconds: float = 5.0,
        sample_rate: int | None = None,
        channel: int | None = None,
        reference: ReferenceVoices = "all",
    ) -> list[TimedDescription]:
        """Describe consecutive windows of about `seconds` each, and omit the windows without speech."""
        if not is_number_in_range(seconds, _MIN_WINDOW_SECONDS, _MAX_WINDOW_SECONDS):
            raise VoicelexError(
                f"seconds is {seconds!r}; expected {_MIN_WINDOW_SECONDS} to {_MAX_WINDOW_SECONDS}."
            )
        vocabulary = self._engine.build_vocabulary(vocab, reference)
        clip = to_clip(audio, sample_rate=sample_rate, channel=channel)
        boundaries = [clip.start]  # window i lasts from boundaries[i] to boundaries[i + 1], in seconds

        def generate_windows() -> Iterator[Audio]:
            for window in read_windows(clip, round(float(seconds) * SAMPLE_RATE)):
                boundaries.append(boundaries[-1] + len(window) / SAMPLE_RATE)
                yield window, SAMPLE_RATE

        try:
            features_by_index = {
                index: result
                for index, result in enumerate(self._engine.encode(generate_windows()))
                if isinstance(result, ClipFeatures)
            }
        except AudioError as error:
            raise AudioError(f"{clip.name}: {error}.") from error
        if not features_by_index:
            raise AudioError(f"{clip.name}: no speech found.")
        descriptions = self._engine.describe_features(features_by_index.values(), vocabulary)
        return [
            TimedDescription(boundaries[index], boundaries[index + 1], description)
            for index, description in zip(features_by_index, descriptions, strict=True)
        ]

    def describe_embeddings(
        self, embeddings: Any, vocab: VocabularyWords = None, *, reference: ReferenceVoices = "all"
    ) -> list[Description]:
        """Describe embeddings of shape (voices, embedding_dim) from this model's encoder.

        Without audio, the measured axes take their reference means, a word that depends only on them has
        the basis "unheard", and every reliability is an estimate.
        """
        embeddings = validate_embeddings(embeddings, embedding_dim=self._engine.head.embedding_dim)
        vocabulary = self._engine.build_vocabulary(vocab, reference, embedding_only=True)
        clip_features = map(ClipFeatures.from_embedding, embeddings)
        return list(self._engine.describe_features(clip_features, vocabulary))

    def embed(
        self, audio: Audio, *, sample_rate: int | None = None, channel: int | None = None
    ) -> np.ndarray:
        """Return the clip's speaker embedding, of shape (embedding_dim,) and unit length."""
        pipeline = self._engine.pipeline.without_backbone
        features = next(pipeline.encode_clips_or_raise([audio], sample_rate=sample_rate, channel=channel))
        return features.embedding.copy()  # a view would keep all the features in memory

    def explain(self, word: str) -> Explanation:
        """Return the basis, reliability, main axes and parsed clauses of a word or prompt."""
        vocabulary = self._engine.build_vocabulary([word])
        source = vocabulary.sources[0]
        validation = vocabulary.validations[0]
        query = try_compile_query(self._engine.scorer, word)
        direction = vocabulary.directions[0]
        has_axes = source != UNSUPPORTED and direction.any()  # a class has none
        return Explanation(
            word=word,
            basis=source,
            reliability=vocabulary.reported_reliabilities[word],
            axes=self._engine.head.get_main_axes(direction) if has_axes else {},
            measured_against=validation.label_source if validation else None,
            clauses=list(query.clauses) if query else [],
            ignored=list(query.ignored) if query else [word],
            corrections=vocabulary.corrections,
            scale=vocabulary.scales[0],
            notes=list(vocabulary.notes[0]),
        )

    def define(self, word: str, weights: Mapping[str, float]) -> None:
        """Define or redefine `word` as a weighted sum of other words or axes."""
        self._engine.define_word(word, weights)

    def condition(
        self,
        clips_or_words: Sequence[Any],
        *,
        sample_rate: int | None = None,
        lise: Any = None,
        device: Device = None,
        seed: int | None = None,
    ) -> "Conditioning":  # noqa: UP037 - unquoted, inspect.signature would evaluate the name and fail
        """Return a batch of conditioning tensors for a TTS model.

        Args:
            clips_or_words: Clips, Descriptions or phrases. A string is a clip if it names a file or has an
                audio extension, and otherwise a phrase.
            sample_rate: In Hz, for the clips that are arrays or tensors.
            lise: A fitted LISEDecomposer. The default is the bundled one.
            device: The device of the result. The default is that of the first tensor in `clips_or_words`,
                or else the predictor's.
            seed: Samples the axes that a phrase does not specify from the reference voices. None gives
                each phrase its most likely vector.
        """
        from voicelex.conditioning import compute_conditioning

        return compute_conditioning(
            self._engine.scorer,
            self._engine.pipeline,
            self.describe_batch,
            clips_or_words,
            sample_rate=sample_rate,
            lise=lise,
            device=device,
            seed=seed,
        )

    def as_module(self, *, sample_rate: int = SAMPLE_RATE) -> VoiceModule:
        """Return a frozen, differentiable module that maps padded waveforms and lengths to voice vectors."""
        return VoiceModule(self._engine.pipeline, self._engine.head, sample_rate)

    def save_pretrained(self, folder: Location) -> Path:
        """Write the weights, configuration, defined words and model card to the directory `folder`."""
        return self._engine.to_checkpoint().save(folder)

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the checkpoint to the Hugging Face Hub, and return the commit's URL.

        Creating or writing to a public repository requires `private=False`.
        """
        return self._engine.to_checkpoint().push(repo_id, private=private, token=token)

    def __repr__(self) -> str:
        return (
            f"AttributePredictor(head={self._engine.head_name!r}, fingerprint={self.fingerprint!r}, "
            f"device='{self.device}')"
        )


def get_engine(predictor: AttributePredictor) -> InferenceEngine:
    """Return the predictor's inference engine, which is for use inside voicelex only."""
    return predictor._engine
