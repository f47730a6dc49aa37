import pytest

from voicelex.corpus import annotate


@pytest.fixture(scope="session")
def corpus_annotations(predictor, corpus_directory, tmp_path_factory):
    """The path of a JSON Lines annotation file of `corpus_directory`. Tests must not modify it."""
    output = tmp_path_factory.mktemp("annotations") / "corpus.jsonl"
    return annotate(corpus_directory, output, predictor=predictor).output
