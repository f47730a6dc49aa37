"""Accuracy and speed of the prompt parser.

Usage: python benchmarks/prompts.py [FILE ...] [--misses]
       VOICELEX_SOURCES=DIRECTORY python benchmarks/prompts.py --classes

Without FILE, it scores the files in prompts/ and LibriTTS-P's style prompts. A file has a comment on its
first line and then one model-labelled prompt a line. Each meaningful span is annotated as [text](kind:value),
and a span that does not describe audio either as [text](ignored) or not at all. In a label, "|" separates
alternatives, and a leading "?" marks a clause that is acceptable but not required.

The summary has two metrics:

- Clauses right: the fraction of the required clauses that are parsed with the labelled meaning and that the
  model can score.
- Prompts with a false clause: the fraction of prompts with a scored clause that agrees with no label.

`--classes` instead counts the accents and languages that are read in two public catalogs of voices.
"""

import json
import re
import sys
import time
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from shared import DATA_DIRECTORY, get_sources_directory, load_engine, print_table

from voicelex.datasets.classes import LARGE_MODEL_CLASSES
from voicelex.heads.classifiers import ACCENT_OUTPUT, OTHER_CLASS, OutputSpec
from voicelex.manifests.tables import read_table_rows
from voicelex.scoring.class_layout import ClassLayout
from voicelex.text.lexicon import load_lexicon
from voicelex.text.normalization import MAX_PHRASE_CHARACTERS

ANNOTATION_PATTERN = re.compile(r"\[([^]]+)\]\(([^)]+)\)")
# A clause is correct if its direction correlates with that of a reference word. These tables give the
# reference word for the high end of each scale, and for the recording labels that are not words themselves.
SCALE_WORDS = {"pitch": "high-pitched", "pace": "fast", "energy": "high energy", "intonation": "expressive"}
RECORDING_WORDS = {"poor": "low quality", "music": "music behind", "no-music": "not-music behind"}
QUANTITY_BY_UNIT = {"hz": "pitch_hz", "wpm": "words_per_minute", "db": "snr_db"}
MIN_CORRELATION = 0.45
MAX_AGE = 100  # The annotations end open age ranges here.
AGE_TOLERANCE_YEARS = 3
# The Breeze catalog's regions. Any other real region is the class "other".
ACCENT_BY_REGION = {
    "north_american": "North American",
    "british_irish": "British Isles",
    "oceanian": "Australian",
    "south_asian": "Indian",
    "unspecified": None,
    "fictional_other": None,
}
# These entries of the lexicon's list of accents mostly have another sense in a description.
AMBIGUOUS_ACCENT_TERMS = ("rural", "urban", "regional", "polish", "latin")


class Annotation(NamedTuple):
    start: int
    end: int
    label: str
    is_optional: bool


def parse_annotations(line):
    """Return the text without its markup, and the annotations with offsets into that text."""
    text = ""
    annotations = []
    position = 0
    for match in ANNOTATION_PATTERN.finditer(line):
        span_text, labels = match.groups()
        text += line[position : match.start()]
        for label in labels.split():
            end = len(text) + len(span_text)
            annotations.append(Annotation(len(text), end, label.lstrip("?"), label.startswith("?")))
        text += span_text
        position = match.end()
    return text + line[position:], annotations


def parse_supported_clauses(prompt):
    """Parse a prompt and, as `match` does, move clauses with unsupported words to the ignored spans."""
    scorer = load_engine().scorer
    result = scorer.parse_phrase(prompt)
    clauses = []
    ignored_spans = [*result.ignored_spans, *result.context_spans]
    for clause, direction in zip(result.clauses, scorer.resolve_clause_terms(result.clauses), strict=True):
        if direction.coverage or clause.sex or clause.bounds:
            clauses.append(clause)
        else:
            ignored_spans.append((clause.start, clause.end))
    return result._replace(clauses=clauses, ignored_spans=ignored_spans)


@cache
def compute_term_correlation(first_term, second_term):
    """Return the correlation of two terms' scores across voices, or NaN if either is unsupported."""
    scorer = load_engine().scorer
    first = scorer.resolve_phrases([first_term])[0].direction
    second = scorer.resolve_phrases([second_term])[0].direction
    covariance = scorer.head.covariance
    variance_product = (first @ covariance @ first) * (second @ covariance @ second)
    with np.errstate(invalid="ignore"):
        return first @ covariance @ second / np.sqrt(variance_product)


def matches_age(clause, value):
    if not clause.bounds or clause.kind != "age":
        return False
    _, clause_low, clause_high = clause.bounds
    clause_high = min(clause_high, MAX_AGE)
    low, high = (17, MAX_AGE) if value == "adult" else map(float, value.split("-"))
    if low - AGE_TOLERANCE_YEARS <= (clause_low + clause_high) / 2 <= high + AGE_TOLERANCE_YEARS:
        return True
    return value != "adult" and clause_low <= low <= high <= clause_high


def matches_quantity(clause, number, unit):
    if not clause.bounds:
        return False
    quantity, low, high = clause.bounds
    return quantity == QUANTITY_BY_UNIT[unit] and low <= number <= high


def matches_term(clause, kind, value):
    if kind == "recording":
        value = RECORDING_WORDS.get(value, value)
    is_negated = value.startswith("not-")
    value = value.removeprefix("not-")
    expected_sign = -1 if is_negated else 1
    if kind in SCALE_WORDS and value == "low":
        expected_sign = -expected_sign

    if kind == "energy" and clause.term in ("loud", "quiet"):
        reference_word = "loud"
    else:
        reference_word = SCALE_WORDS.get(kind, value)
    correlation = compute_term_correlation(clause.term, reference_word)
    if np.isnan(correlation):  # There is no direction to compare with, so only negation can be checked.
        return clause.negated == is_negated
    # "not too deep" must not be parsed as the opposite term, which would request a high voice.
    if is_negated and kind in SCALE_WORDS and not clause.negated and clause.degree > 0:
        return False
    return expected_sign * correlation * np.sign(clause.weight) > MIN_CORRELATION


def matches_label(clause, label):
    """Return whether a parsed clause agrees with a label of the form "kind:value"."""
    if "|" in label:
        return any(matches_label(clause, alternative) for alternative in label.split("|"))
    kind, _, value = label.partition(":")
    if kind == "sex" or clause.sex:
        return clause.sex == value and not clause.negated
    if kind == "age":
        return matches_age(clause, value)
    if quantity := re.fullmatch(r"(\d+)(hz|wpm|db)", value):
        return matches_quantity(clause, float(quantity[1]), quantity[2])
    if kind == "ignored" or not clause.term:
        return False
    if value == "moderate":
        return clause.kind == kind and (clause.sign == 0 or clause.degree < 0)
    return matches_term(clause, kind, value)


def find_overlapping(spans, reference):
    """Select the clauses or annotations in `spans` that overlap `reference` in the text."""
    return [span for span in spans if span.start < reference.end and reference.start < span.end]


def matches_any_annotation(clause, annotations):
    return any(matches_label(clause, span.label) for span in find_overlapping(annotations, clause))


def classify_annotation(annotation, annotations, result):
    """Return "right", "reported" (as ignored) or "misread", which includes being dropped silently."""
    clauses = find_overlapping(result.clauses, annotation)
    has_wrong_clause = not all(matches_any_annotation(clause, annotations) for clause in clauses)
    if annotation.label == "ignored":
        return "misread" if has_wrong_clause else "right"

    is_reported = any(
        start < annotation.end and annotation.start < end for start, end in result.ignored_spans
    )
    # Sex, age and a repeated word each give one clause, which can be anywhere in the prompt.
    if annotation.label.startswith(("sex", "age")) or not (clauses or is_reported):
        clauses = result.clauses
    if any(matches_label(clause, annotation.label) for clause in clauses):
        return "right"

    label_count = sum((other.start, other.end) == (annotation.start, annotation.end) for other in annotations)
    if not has_wrong_clause and (is_reported or label_count > 1):
        return "reported"
    return "misread"


def is_false_clause(clause, annotations):
    """Return whether no label supports `clause`.

    A sex or an age can be supported by a label anywhere in the prompt. One that a labelled word implies, as
    "baritone" implies "male", is also accepted unless the prompt has a label of that kind.
    """
    if matches_any_annotation(clause, annotations):
        return False
    if clause.kind not in ("sex", "age"):
        return True
    labels = [annotation.label for annotation in annotations if annotation.label.startswith(clause.kind)]
    if labels:
        return not any(matches_label(clause, label) for label in labels)
    is_labelled = any(span.label != "ignored" for span in find_overlapping(annotations, clause))
    return not (clause.implied and is_labelled)


def evaluate_prompt(text, annotations, result):
    """Yield (kind, outcome, details) for each required annotation and for each unannotated clause."""
    for annotation in annotations:
        if annotation.is_optional:
            continue
        parsed = [clause.term or clause.bounds for clause in find_overlapping(result.clauses, annotation)]
        details = f"{text[annotation.start : annotation.end]} ({annotation.label}) as {parsed}"
        yield (
            annotation.label.partition(":")[0],
            classify_annotation(annotation, annotations, result),
            details,
        )
    for clause in result.clauses:
        if not clause.implied and not find_overlapping(annotations, clause):
            yield "unmarked", "misread", f"{text[clause.start : clause.end]} as {clause.term}"


def time_parsing(texts):
    """Return the CPU time in milliseconds to parse each of `texts`."""
    scorer = load_engine().scorer
    durations = []
    for text in texts:
        start = time.process_time()
        scorer.parse_phrase(text)
        durations.append(1000 * (time.process_time() - start))
    return durations


def benchmark_annotated_prompts(path, *, print_misses):
    lines = path.read_text("utf-8").splitlines()[1:]  # The first line is a comment.
    prompts = [parse_annotations(line) for line in lines]
    texts = [text for text, _ in prompts]
    load_engine().scorer.resolve_phrases(texts)  # embeds all unknown words in one batch

    counts_by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    required_counts: Counter[str] = Counter()
    false_prompt_count = 0
    for text, annotations in prompts:
        result = parse_supported_clauses(text)
        for kind, outcome, details in evaluate_prompt(text, annotations, result):
            counts_by_kind[kind][outcome] += 1
            counts_by_kind["all"][outcome] += 1
            if kind not in ("ignored", "unmarked"):
                required_counts[outcome] += 1
            if print_misses and outcome != "right":
                print(outcome, details)
        false_clauses = [clause for clause in result.clauses if is_false_clause(clause, annotations)]
        false_prompt_count += bool(false_clauses)
        if print_misses and false_clauses:
            print("false", [text[clause.start : clause.end] for clause in false_clauses], "in", text)

    rows = []
    for kind, counts in sorted(counts_by_kind.items()):
        fractions = [
            f"{counts[outcome] / counts.total():.1%}" for outcome in ("right", "reported", "misread")
        ]
        rows.append((kind, counts.total(), *fractions))
    print_table(path.name, ["Kind", "Clauses", "Right", "Reported as ignored", "Misread"], rows)

    median_ms, slow_ms = np.percentile(time_parsing(texts), [50, 99])
    summary = {
        "Prompts": len(prompts),
        "Clauses": required_counts.total(),
        "Clauses right": f"{required_counts['right'] / required_counts.total():.1%}",
        "Prompts with a false clause": f"{false_prompt_count / len(prompts):.1%}",
        "Median ms": f"{median_ms:.1f}",
        "99th percentile ms": f"{slow_ms:.1f}",
    }
    print_table(f"{path.name}: summary", list(summary), [list(summary.values())])


def matches_style_tag(clauses, kind, tag):
    level = {"slow": "low", "fast": "high", "normal": "moderate"}.get(tag, tag)
    clauses = [clause for clause in clauses if clause.kind == kind]
    if not clauses:
        return level == "moderate"  # A prompt may omit a normal level.
    return all(matches_label(clause, f"{kind}:{level}") for clause in clauses)


def benchmark_style_prompts(*, print_misses):
    """Compare LibriTTS-P's style prompts with their published tags, of which about 2% are wrong."""
    outcomes = []
    for _, row in read_table_rows(DATA_DIRECTORY / "libritts-p" / "style-prompts.tsv", ["prompt"]):
        clauses = parse_supported_clauses(row["prompt"]).clauses
        expected_sex = {"m": "male", "f": "female"}[row["sex"]]
        is_correct = {"sex": any(clause.sex == expected_sex for clause in clauses)}
        for kind in ("pitch", "pace", "energy"):
            is_correct[kind] = matches_style_tag(clauses, kind, row[kind])
        outcomes.append(
            [is_correct["sex"] and is_correct["pitch"] and is_correct["pace"], is_correct["energy"]]
        )
        if print_misses and not all(is_correct.values()):
            print(list(is_correct.values()), *row.values())
    accuracies = [f"{accuracy:.1%}" for accuracy in np.mean(outcomes, axis=0)]
    header = ["Prompts", "Sex, pitch and pace all as tagged", "Energy"]
    print_table("Style prompts", header, [(len(outcomes), *accuracies)])


def read_catalog_voices():
    """Yield each catalog voice's description, and its accent class if the catalog gives a region."""
    directory = get_sources_directory() / "test-prompts"
    for _, row in read_table_rows(directory / "index.tsv", ["json_blob"]):
        for voice in json.loads((directory / row["json_blob"]).read_text("utf-8"))["voices"]:
            description = voice.get("original_description") or voice["description"] or ""
            region = voice.get("voice_profile", {}).get("accent_region", "unspecified")
            yield description[:MAX_PHRASE_CHARACTERS], ACCENT_BY_REGION.get(region, OTHER_CLASS)


def benchmark_class_clauses():
    """Parse, with the large model's classes, each description that has a term of the list of accents."""
    scorer = load_engine().scorer
    outputs = tuple(OutputSpec(name, "clip", classes) for name, classes in LARGE_MODEL_CLASSES.items())
    scorer = scorer.copy_with_head(scorer.head, scorer.fingerprint, {}, ClassLayout(outputs))
    terms = {term for term, entry in load_lexicon().items() if entry.unsupported_reason == "accent"}
    alternatives = "|".join(map(re.escape, terms.difference(AMBIGUOUS_ACCENT_TERMS)))
    pattern = re.compile(rf"\b(?:{alternatives})\b", re.IGNORECASE)

    outcomes = defaultdict(list)
    for description, expected_accent in read_catalog_voices():
        if not pattern.search(description):
            continue
        clauses = scorer.parse_phrase(description).clauses
        categories = [clause.category for clause in clauses if clause.category]
        outcomes["Descriptions that give a class clause"].append(bool(categories))
        if categories:
            is_partial = all(category.is_partial for category in categories)
            outcomes["Of those, judged only through the class other"].append(is_partial)
        keys = {key for category in categories for key in category.classes}
        if expected_accent and any(output == ACCENT_OUTPUT for output, _ in keys):
            outcomes["Accents in the catalog's own region"].append((ACCENT_OUTPUT, expected_accent) in keys)
    rows = [(name, len(values), f"{np.mean(values):.1%}") for name, values in outcomes.items()]
    print_table("Accents and languages", ["Figure", "Descriptions", "Value"], rows)


def main():
    if "--classes" in sys.argv:
        benchmark_class_clauses()
        return
    print_misses = "--misses" in sys.argv
    paths = [Path(argument) for argument in sys.argv[1:] if not argument.startswith("-")]
    if not paths:
        benchmark_style_prompts(print_misses=print_misses)
        paths = sorted((Path(__file__).parent / "prompts").glob("*.txt"))
    for path in paths:
        benchmark_annotated_prompts(path, print_misses=print_misses)


if __name__ == "__main__":
    main()
