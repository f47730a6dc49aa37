"""Rebuilds the bundled tagger: `python -m voicelex.training.parser`."""

import logging

import safetensors.numpy
import torch

from voicelex.predictor import AttributePredictor, get_engine
from voicelex.text.lexicon import load_lexicon
from voicelex.text.parser.spelling import find_base_term
from voicelex.text.parser.tagger import TAGGER_PATH
from voicelex.training.parser.fit import train_tagger


def main() -> None:
    """Train the tagger with the terms of the bundled model, and overwrite its weights."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("voicelex").setLevel(logging.INFO)
    torch.set_flush_denormal(True)  # saturated LSTM gates produce denormal gradients, which are slow
    resolver = get_engine(AttributePredictor.from_pretrained()).scorer.resolver
    lexicon = load_lexicon()

    def look_up_term(term: str) -> str | None:
        return find_base_term(term, lambda form: form in lexicon or resolver.contains_term(form))

    safetensors.numpy.save_file(train_tagger(look_up_term), TAGGER_PATH)


if __name__ == "__main__":
    main()
