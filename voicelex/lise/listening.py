"""The LISE paper's listening test, which measures whether listeners can perceive a component.

In each round, a listener hears example speakers from both ends of one component, labeled A and B, and then
assigns other speakers to A or B. The page that listeners use contains no answers. Those are in a separate
key file, against which the listeners' answer files are scored.
"""

import json
import logging
import math
import re
import unicodedata
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.decomposition import PCA

from voicelex.atomic_io import OutputType
from voicelex.audio.excerpts import create_excerpt_uri
from voicelex.audio.source import Audio
from voicelex.checkpoint.format import Location
from voicelex.encoders.base import validate_embeddings
from voicelex.errors import DataError
from voicelex.lise.decomposer import LISEDecomposer
from voicelex.pages import write_page
from voicelex.runtime.threads import map_in_threads

logger = logging.getLogger(__name__)

_KEY_FORMAT_VERSION = 1
# Version 2 of the answer files added each round's `modified_ms`, because a listener can revise a round.
_READABLE_VERSIONS = {"key": (_KEY_FORMAT_VERSION,), "answers": (1, 2)}
# Playing a round's twelve 5 s clips once takes a minute. The second minute is for replays and answers.
MINUTES_PER_ROUND = 2
_GROUP_LABELS = ("A", "B")
_EXAMPLES_PER_GROUP = 3
_TRIALS_PER_GROUP = 3
_SPEAKERS_PER_GROUP = _EXAMPLES_PER_GROUP + _TRIALS_PER_GROUP


class Round(NamedTuple):
    """The test of one component of one method. Speakers are identified by row index.

    Attributes:
        method: The name of the decomposition, such as "LISE" or "PCA".
        component: The component's index.
        high: The label of the group with high weights, "A" or "B".
        groups: The example speakers of each group, by label.
        trials: The speakers to classify, none of whom is an example.
        ground_truth: The correct label for each trial.
    """

    method: str
    component: int
    high: str
    groups: dict[str, list[int]]
    trials: list[int]
    ground_truth: list[str]

    def to_state(self) -> dict[str, Any]:
        """Return the JSON record that key files store."""
        return {
            "method": self.method,
            "component": self.component,
            "high": self.high,
            "groups": self.groups,
            "trials": self.trials,
            "truth": self.ground_truth,
        }

    @classmethod
    def from_state(cls, record: Mapping[str, Any]) -> Self:
        """Create a round from a record written by `to_state`."""
        return cls(
            method=record["method"],
            component=record["component"],
            high=record["high"],
            groups=record["groups"],
            trials=record["trials"],
            ground_truth=record["truth"],
        )


class Accuracy(NamedTuple):
    """The results of a listening test. Each count is a pair of (correct, total) trials.

    Attributes:
        overall: Counts by method.
        by_component: Counts by (method, component).
        by_listener: Counts by (method, listener).
        descriptions: The listeners' free-text descriptions, by (method, component).
    """

    overall: dict[str, tuple[int, int]]
    by_component: dict[tuple[str, int], tuple[int, int]]
    by_listener: dict[tuple[str, str], tuple[int, int]]
    descriptions: dict[tuple[str, int], list[str]]


class _Answer(NamedTuple):
    """One listener's response to one round. `modified_ms` is its Unix time, or 0 if the file has none."""

    listener: str
    round_index: int
    choices: list[str]
    description: str
    modified_ms: int


def with_control(lise: LISEDecomposer, embeddings: Any) -> dict[str, np.ndarray]:
    """Return the speakers' LISE weights and, as a control, the same number of PCA scores.

    Args:
        lise: A fitted decomposer.
        embeddings: Shape (speakers, embedding_dim).

    Returns:
        Arrays of shape (speakers, components) under the keys "LISE" and "PCA". PCA has at most
        `speakers - 1` components.
    """
    embeddings = validate_embeddings(embeddings)
    weights = lise.transform(embeddings)
    pca = PCA(min(weights.shape[1], len(embeddings) - 1), svd_solver="full")
    return {"LISE": weights, "PCA": pca.fit_transform(embeddings)}


def design_rounds(
    methods: Mapping[str, np.ndarray], components: Iterable[int] | None = None, *, seed: int | None = 0
) -> list[Round]:
    """Return a round for each combination of method and component, in random order.

    Args:
        methods: Maps each method's name to its weights, of shape (speakers, components).
        components: The indices of the components to test. None selects all that every method has.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    component_count = min(weights.shape[1] for weights in methods.values())
    available_components = range(component_count)
    selected_components = list(available_components if components is None else components)
    min_speaker_count = 2 * _SPEAKERS_PER_GROUP

    rounds = []
    for method, weights in methods.items():
        if len(weights) < min_speaker_count or not set(selected_components).issubset(available_components):
            raise DataError(
                f"a listening test needs {min_speaker_count} speakers and components from 0 to "
                f"{component_count - 1}; got {len(weights)} speakers and components {selected_components}."
            )
        for component in selected_components:
            rounds.append(_design_round(method, component, weights[:, component], rng))
    return [rounds[index] for index in rng.permutation(len(rounds))]


def split_into_sessions(rounds: Sequence[Round], minutes: int) -> list[list[int]]:
    """Split `rounds` into sessions of similar length, at `MINUTES_PER_ROUND` for each round.

    All rounds of a component are in the same session, so each session tests the methods equally. A session
    exceeds `minutes` only if a single component does.

    Returns:
        The indices of the rounds in each session.
    """
    if minutes < 1 or not rounds:
        raise DataError(
            f"a session needs at least one minute and one round; got minutes={minutes} and "
            f"{len(rounds)} rounds."
        )
    round_counts = Counter(test_round.component for test_round in rounds)
    components = list(round_counts)  # in order of first appearance, which is random
    components_per_session = max(minutes // (MINUTES_PER_ROUND * max(round_counts.values())), 1)
    session_count = math.ceil(len(components) / components_per_session)

    sessions: list[list[int]] = [[] for _ in range(session_count)]
    for round_index, test_round in enumerate(rounds):
        sessions[components.index(test_round.component) % session_count].append(round_index)
    return sessions


def write_listening_test(
    page: Location, rounds: Sequence[Round], clips: Sequence[Audio], *, minutes: int = 15
) -> Path:
    """Write the HTML page for listeners and the key file that scores their answers.

    Args:
        page: The output path. The key is written beside it, with the suffix `.key.json`.
        rounds: The result of `design_rounds`.
        clips: One clip for each speaker, in the row order of the weights that `rounds` were designed from.
        minutes: The maximum length of a session. Listener number n starts with session n.

    Returns:
        The path of the key file.
    """
    key_path = Path(page).with_suffix(".key.json")
    if key_path.exists():
        raise DataError(f"{key_path} exists, and answers already collected need it. Choose another name.")

    # The page embeds each speaker's clip once. Sorting keeps the order from revealing a speaker's group.
    clip_indices: dict[int, int] = {}
    for test_round in rounds:
        for speaker in sorted(test_round.groups["A"] + test_round.groups["B"] + test_round.trials):
            clip_indices.setdefault(speaker, len(clip_indices))
    page_rounds = [
        {
            "id": round_index,
            "trials": [clip_indices[speaker] for speaker in test_round.trials],
            "A": [clip_indices[speaker] for speaker in test_round.groups["A"]],
            "B": [clip_indices[speaker] for speaker in test_round.groups["B"]],
        }
        for round_index, test_round in enumerate(rounds)
    ]
    test_id = uuid.uuid4().hex
    key = {
        "format": "voicelex-listening-key",
        "format_version": _KEY_FORMAT_VERSION,
        "test": test_id,
        "rounds": [test_round.to_state() for test_round in rounds],
    }
    # The key appears last, so a failure to write the page leaves no key that would block a second attempt.
    with OutputType("a listening key").write_file(key_path) as temporary_path:
        temporary_path.write_text(json.dumps(key, indent=1), encoding="utf-8")
        write_page(
            Path(page),
            "listening.html",
            test={"id": test_id, "rounds": page_rounds, "sessions": split_into_sessions(rounds, minutes)},
            minutes_per_round=MINUTES_PER_ROUND,
            clips=list(map_in_threads(create_excerpt_uri, [clips[speaker] for speaker in clip_indices])),
        )
    return key_path


def score_answers(key: Location, answer_files: Iterable[Location]) -> Accuracy:
    """Score listeners' answer files against the key file of their test.

    Names that differ only in case, spaces or leading zeros are one listener. If a listener answered a round
    in several files, the latest answer counts. Among files of version 1, which have no times, the first does.
    """
    key_content = _read_test_file(key, "key")
    rounds = [Round.from_state(record) for record in key_content["rounds"]]
    listener_names: dict[str, str] = {}  # the first spelling of each normalized name
    counted_answers: dict[tuple[str, int], _Answer] = {}
    for path in answer_files:
        content = _read_test_file(path, "answers")
        if content.get("test") != key_content["test"]:
            raise DataError(f"{path} answers another listening test than {key}.")
        try:
            answers = _parse_answers(content, rounds)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise DataError(f"{path} cannot be scored: {error}.") from error

        conflict_count = 0
        for answer in answers:
            listener = listener_names.setdefault(_normalize_listener_name(answer.listener), answer.listener)
            answer = answer._replace(listener=listener)
            previous_answer = counted_answers.setdefault((listener, answer.round_index), answer)
            if previous_answer.choices != answer.choices:
                conflict_count += 1
            if answer.modified_ms > previous_answer.modified_ms:
                counted_answers[listener, answer.round_index] = answer
        if conflict_count:
            logger.warning(
                "%s: listener %r answered %d of these rounds differently in another file. The later answer "
                'counts, or the first file if neither has a time. If they are two people, change "listener" '
                "in one file.",
                path,
                content["listener"],
                conflict_count,
            )
    return _compute_accuracy(rounds, counted_answers.values())


def _normalize_listener_name(name: str) -> str:
    """Remove differences of case, spaces and leading zeros, as `normalizeName` in listening.js does."""
    compact_name = "".join(unicodedata.normalize("NFKC", name).upper().lower().split())
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", compact_name)


def _design_round(method: str, component: int, weights: np.ndarray, rng: np.random.Generator) -> Round:
    """Divide the speakers with the highest and lowest (speakers,) `weights` into examples and trials."""
    tie_breakers = rng.random(len(weights))
    ascending_speakers = np.lexsort([tie_breakers, weights])
    high_label, low_label = rng.permutation(_GROUP_LABELS).tolist()
    speakers_by_label = {
        high_label: rng.permutation(ascending_speakers[-_SPEAKERS_PER_GROUP:]).tolist(),
        low_label: rng.permutation(ascending_speakers[:_SPEAKERS_PER_GROUP]).tolist(),
    }

    examples = {}
    trial_speakers = []
    trial_labels = []
    for label in _GROUP_LABELS:
        examples[label] = speakers_by_label[label][:_EXAMPLES_PER_GROUP]
        trial_speakers += speakers_by_label[label][_EXAMPLES_PER_GROUP:]
        trial_labels += [label] * _TRIALS_PER_GROUP
    trial_order = rng.permutation(len(trial_speakers))
    return Round(
        method=method,
        component=component,
        high=high_label,
        groups=examples,
        trials=[trial_speakers[index] for index in trial_order],
        ground_truth=[trial_labels[index] for index in trial_order],
    )


def _parse_answers(content: Mapping[str, Any], rounds: Sequence[Round]) -> list[_Answer]:
    """Return the answers in an answer file. Malformed content raises a built-in exception."""
    answers = []
    for record in content["rounds"]:
        if record["id"] not in range(len(rounds)):
            raise ValueError(f"round id is {record['id']!r}; expected 0 to {len(rounds) - 1}")
        round_index = int(record["id"])
        choices = record["choices"]
        if len(choices) != len(rounds[round_index].trials) or not set(choices).issubset(_GROUP_LABELS):
            raise ValueError(f"round {round_index} has choices {choices}")
        answers.append(
            _Answer(
                listener=str(content["listener"]),
                round_index=round_index,
                choices=choices,
                description=str(record.get("description", "")).strip(),
                modified_ms=int(record.get("modified_ms", 0)),
            )
        )
    return answers


def _compute_accuracy(rounds: Sequence[Round], answers: Iterable[_Answer]) -> Accuracy:
    by_method: dict[str, list[bool]] = defaultdict(list)
    by_component: dict[tuple[str, int], list[bool]] = defaultdict(list)
    by_listener: dict[tuple[str, str], list[bool]] = defaultdict(list)
    descriptions = defaultdict(list)
    for answer in answers:
        test_round = rounds[answer.round_index]
        method = test_round.method
        outcomes = [
            choice == expected
            for choice, expected in zip(answer.choices, test_round.ground_truth, strict=True)
        ]
        by_method[method] += outcomes
        by_component[method, test_round.component] += outcomes
        by_listener[method, answer.listener] += outcomes
        if answer.description:
            text = f"{answer.description} (high is {test_round.high})"
            descriptions[method, test_round.component].append(text)
    return Accuracy(
        overall=_count_correct(by_method),
        by_component=_count_correct(by_component),
        by_listener=_count_correct(by_listener),
        descriptions=dict(descriptions),
    )


def _count_correct[Key](outcomes_by_key: Mapping[Key, list[bool]]) -> dict[Key, tuple[int, int]]:
    """Return the (correct, total) counts for each key, sorted by key."""
    return {key: (outcomes.count(True), len(outcomes)) for key, outcomes in sorted(outcomes_by_key.items())}


def _read_test_file(path: Location, kind: str) -> dict[str, Any]:
    """Read a JSON file of the given `kind`, "key" or "answers", and validate its format header."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is not readable JSON ({error}).") from error
    if (
        not isinstance(content, dict)
        or content.get("format") != f"voicelex-listening-{kind}"
        or content.get("format_version") not in _READABLE_VERSIONS[kind]
    ):
        versions = " or ".join(map(str, _READABLE_VERSIONS[kind]))
        raise DataError(f"{path} is not a listening test's {kind} file of version {versions}.")
    return content
