"""Tests of the tagger's training data and of the export of its network."""

import random

import numpy as np
import pytest
import torch

from voicelex.text.lexicon import load_lexicon
from voicelex.text.parser.tagger import POLARITIES, ROLES, Tagger, encode_lines, load_tagger
from voicelex.training.parser.examples import create_example
from voicelex.training.parser.fit import read_labelled_prompts
from voicelex.training.parser.generation import PromptGenerator
from voicelex.training.parser.network import TaggerNetwork


def look_up_term(text):
    return text if text in load_lexicon() else None


def test_create_example_labels_modifiers_and_polarity():
    example = create_example("a voice, [not very deep](term not), [for a bank](context)", look_up_term, ())
    roles = [ROLES[index] for index in example.roles]
    assert roles == [*["filler"] * 3, "modifier", "modifier", "term", "filler", *["context"] * 3]
    assert list(POLARITIES)[example.polarities[5]] == "not"


def test_training_prompts_have_valid_markup():
    words = list(load_tagger().encoder.word_indices)
    generator = PromptGenerator(look_up_term, words, random.Random(0))
    for line in [*read_labelled_prompts(), *(generator.generate_prompt() for _ in range(300))]:
        example = create_example(line, look_up_term, ())
        assert len(example.features) == len(example.roles) > 0, line
        assert "{" not in line


def test_tagger_computes_the_same_logits_as_the_network():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = TaggerNetwork(20, rng.integers(-60, 60, (20, 8), dtype=np.int8)).eval()
    vocabularies = dict.fromkeys(("features", "words", "filler_words"), encode_lines(["unused"]))
    tagger = Tagger(network.export_tensors() | vocabularies)
    indices = rng.integers(0, 20, (9, 7))
    expected_logits = network(torch.from_numpy(indices)[None])[0].detach().numpy()
    assert tagger.compute_logits(indices) == pytest.approx(expected_logits, abs=2e-3)
