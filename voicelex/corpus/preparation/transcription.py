"""Transcription of clips with Whisper, and the journal that keeps the transcripts between runs."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.windows import load_samples
from voicelex.corpus.annotation.rows import serialize_row
from voicelex.corpus.preparation.settings import CPU_ASR_MODEL, GPU_ASR_MODEL
from voicelex.encoders.base import Device, resolve_device
from voicelex.errors import AudioError, CheckpointError, DataError
from voicelex.manifests.options import format_option

# A clip whose own language is less certain than this gets the most likely language of its batch.
_MIN_LANGUAGE_PROBABILITY = 0.9
_CPU_BATCH_SIZE = 8  # whisper-small caches 110 MB of keys and values for each clip
_GPU_BATCH_SIZE = 24
_LOOP_TOKENS = 80
_MAX_LOOP_PERIOD = 16  # tokens, so that a loop has at least five repetitions
_MAX_NEW_TOKENS = 440  # Whisper's context has 448 tokens, including its prompt
_MAX_TOKENS_PER_SECOND = 40  # English takes about 4, and scripts that are tokenized by byte up to 35


class Transcript(NamedTuple):
    """A clip's text on one line, and Whisper's code for its language."""

    text: str
    language: str


def select_asr_model(device: torch.device) -> str:
    """Return the Hub id of the default Whisper model for `device`."""
    return CPU_ASR_MODEL if device.type == "cpu" else GPU_ASR_MODEL


@dataclass(frozen=True)
class WhisperTranscriber:
    """Transcribes batches of one speaker's clips by greedy decoding. It implements `executors.Worker`.

    The weights are loaded by the first batch, so the object is cheap to send to a worker before that.

    Attributes:
        model: A Hub id or a local directory.
        language: Whisper's code for the language of all clips, or None to detect each clip's.
        requested_device: The device, or None for each process's default.
    """

    model: str
    language: str | None
    requested_device: Device

    @classmethod
    def from_options(cls, model: str | os.PathLike[str], language: str | None, device: Device) -> Self:
        """Validate the options against the model's configuration, without loading its weights.

        Raises:
            CheckpointError: If `model` is not a Whisper model that can be loaded.
            DataError: If the model does not support `language`, which is a code or an English name.
        """
        from transformers import AutoConfig, GenerationConfig
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        model = os.fspath(model)
        model_type = _load_pretrained(AutoConfig, model, trust_remote_code=False).model_type
        if model_type != "whisper":
            raise CheckpointError(
                f"{format_option('asr_model')} is {model!r}, a {model_type} model; expected a Whisper model."
            )
        if language is None:
            return cls(model, None, device)
        supported_codes = list(_get_language_tokens(_load_pretrained(GenerationConfig, model))) or ["en"]
        code = TO_LANGUAGE_CODE.get(str(language).lower(), str(language).lower())
        if code not in supported_codes:
            raise DataError(
                f"{format_option('language')} is {language!r}; {model} supports {', '.join(supported_codes)}."
            )
        return cls(model, code, device)

    @property
    def batch_size(self) -> int:
        """The largest number of clips to pass to `process_chunk`."""
        return _CPU_BATCH_SIZE if resolve_device(self.requested_device).type == "cpu" else _GPU_BATCH_SIZE

    def copy_for_device(self, device: Device) -> Self:
        """Return a copy whose model runs on `device`."""
        return replace(self, requested_device=device)

    def process_chunk(self, paths: Sequence[Path]) -> dict[str, Transcript]:
        """Return the transcript of each audio file of at most 30 s, by the file's stem."""
        waveforms = list(map(_load_clip, paths))
        model = self._network
        inputs = self._processor(
            waveforms,
            sampling_rate=SAMPLE_RATE,
            return_tensors="pt",
            return_attention_mask=True,
            device=str(model.device),
        ).to(model.device, model.dtype)
        max_seconds = max(map(len, waveforms)) / SAMPLE_RATE
        options: dict[str, Any] = {}
        languages = ["en"] * len(paths)
        with torch.inference_mode():
            encoder_outputs = model.get_encoder()(inputs.input_features)
            if _get_language_tokens(model.generation_config):
                languages = self._select_languages(encoder_outputs)
                options = {"language": languages, "task": "transcribe"}
            tokens = model.generate(
                encoder_outputs=encoder_outputs,
                attention_mask=inputs.attention_mask,
                max_length=min(round(_MAX_TOKENS_PER_SECOND * max_seconds), _MAX_NEW_TOKENS),
                stopping_criteria=[detect_token_loops],
                force_unique_generate_call=True,
                **options,
            )
        texts = self._processor.batch_decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return {
            path.stem: Transcript(" ".join(text.split()), language)
            for path, text, language in zip(paths, texts, languages, strict=True)
        }

    @cached_property
    def _processor(self) -> Any:
        from transformers import WhisperProcessor

        return _load_pretrained(WhisperProcessor, self.model)

    @cached_property
    def _network(self) -> Any:
        from transformers import WhisperForConditionalGeneration

        device = resolve_device(self.requested_device)
        dtype = torch.float32 if device.type == "cpu" else torch.float16
        return _load_pretrained(WhisperForConditionalGeneration, self.model, dtype=dtype).to(device)

    def _select_languages(self, encoder_outputs: Any) -> list[str]:
        batch_size = len(encoder_outputs.last_hidden_state)
        if self.language:
            return [self.language] * batch_size
        model = self._network
        tokens_by_code = _get_language_tokens(model.generation_config)
        prompt = torch.full(
            (batch_size, 1), model.generation_config.decoder_start_token_id, device=model.device
        )
        logits = model(encoder_outputs=encoder_outputs, decoder_input_ids=prompt, use_cache=False).logits
        codes = list(tokens_by_code)
        indices = choose_language_indices(logits[:, -1, list(tokens_by_code.values())])
        return [codes[index] for index in indices]


def detect_token_loops(tokens: Tensor, scores: Tensor | None = None, **options: Any) -> Tensor:
    """Return whether each row of (clips, tokens) ends in a loop, as a stopping criterion for `generate`.

    A looping transcript is rejected anyway, and would keep its whole batch decoding up to the token limit.
    """
    tail = tokens[:, -_LOOP_TOKENS:]
    if tail.shape[1] < _LOOP_TOKENS:
        return torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)
    matches = [
        (tail[:, period:] == tail[:, :-period]).all(dim=1) for period in range(1, _MAX_LOOP_PERIOD + 1)
    ]
    return torch.stack(matches).any(dim=0)


def choose_language_indices(logits: Tensor) -> list[int]:
    """Return the language of each of one speaker's clips, from logits of shape (clips, languages).

    Whisper translates a clip whose language it gets wrong, which happens with short or accented clips. An
    uncertain clip therefore gets the language with the highest total probability over all the clips.
    """
    probabilities = logits.float().softmax(dim=1)
    best = probabilities.max(dim=1)
    common_index = probabilities.sum(dim=0).argmax()
    return torch.where(best.values >= _MIN_LANGUAGE_PROBABILITY, best.indices, common_index).tolist()


class TranscriptJournal:
    """The transcripts in an append-only JSON Lines file.

    Attributes:
        transcripts: The transcript of each clip, by clip name.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.transcripts: dict[str, Transcript] = {}
        path.touch()
        with path.open("rb+") as file:
            complete_size = 0
            for line in file:
                if line.endswith(b"\n"):
                    row = json.loads(line)
                    self.transcripts[row["clip"]] = Transcript(row["text"], row["language"])
                    complete_size += len(line)
            file.truncate(complete_size)  # A killed run may have left a partial line.

    def add_transcripts(self, transcripts: dict[str, Transcript]) -> None:
        """Append transcripts to the file."""
        with self._path.open("ab") as file:
            for clip_name, (text, language) in transcripts.items():
                file.write(serialize_row({"clip": clip_name, "text": text, "language": language}))
        self.transcripts.update(transcripts)


def _load_clip(path: Path) -> Any:
    try:
        return load_samples(path)
    except AudioError as error:
        raise AudioError(f"{path}: {error}. Delete it and run again, so that it is cut anew.") from error


def _get_language_tokens(generation_config: Any) -> dict[str, int]:
    """Return the token id of each language code. An English-only model has none."""
    if not getattr(generation_config, "is_multilingual", False):
        return {}
    return {token.strip("<|>"): token_id for token, token_id in generation_config.lang_to_id.items()}


def _load_pretrained(loader: Any, model: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(model, **options)
    except Exception as error:  # the loaders also raise the exception types of their HTTP client
        reason = str(error).partition("\n")[0]
        raise CheckpointError(
            f"the ASR model {model} did not load ({reason}). Use it once while online, choose another with "
            f"{format_option('asr_model')}, or pass transcripts=False (--no-transcripts)."
        ) from error
