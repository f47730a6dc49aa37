"""Tests of the sentence-transformers and causal language model backends."""

import json
import pickle

import pytest
import torch
from safetensors.torch import save_file

from tests.support import require_backend
from voicelex import AttributePredictor, VoicelexError, embed_attributes
from voicelex.text.backends import CausalLMBackend, SentenceTransformerBackend
from voicelex.text.cache import CachedTextEmbedder

E5_MODEL = "intfloat/e5-small-v2"


@pytest.fixture(scope="module", params=["input", -1, 4])
def causal_backend(request):
    return require_backend(CausalLMBackend("HuggingFaceTB/SmolLM2-135M-Instruct", layer=request.param))


@pytest.fixture
def tokenizer_directory(tmp_path):
    """A model directory that contains only a tokenizer, whose tokens are "calm", "speech" and "?"."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({"calm": 0, "speech": 1, "?": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path)
    return tmp_path


def write_shard_index(directory, shard_by_tensor):
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_by_tensor}))


def test_backend_name_without_prompt_is_model_id():
    assert SentenceTransformerBackend(E5_MODEL).name == E5_MODEL


def test_backend_prompt_is_prepended_and_cached_separately():
    prompted_backend = require_backend(SentenceTransformerBackend(E5_MODEL, prompt="query: "))
    unprompted, expected = CachedTextEmbedder(SentenceTransformerBackend(E5_MODEL))(["warm", "query: warm"])
    assert CachedTextEmbedder(prompted_backend)(["warm"])[0] == pytest.approx(expected, abs=1e-5)
    assert unprompted @ expected < 0.999


def test_paper_head_with_different_prompt_raises():
    with pytest.raises(VoicelexError, match="trained with the text backend"):
        AttributePredictor.from_pretrained(head="paper", text_backend=SentenceTransformerBackend(prompt="a "))


def test_causal_backend_embeds_synonyms_closer_than_unrelated_text(causal_backend):
    happy, cheerful, unrelated = embed_attributes(["happy", "cheerful", "a rusty carburetor"], causal_backend)
    assert happy.shape == (576,)
    assert happy @ cheerful > happy @ unrelated


def test_causal_backend_is_batch_invariant(causal_backend):
    batched = embed_attributes(["happy", "cheerful", "a rusty carburetor"], causal_backend)[0]
    assert embed_attributes(["happy"], causal_backend)[0] == pytest.approx(batched, abs=1e-4)


def test_causal_backend_pickles_without_model(causal_backend):
    assert len(pickle.dumps(causal_backend)) < 1_000


def test_causal_backend_reads_only_input_table_shard(tokenizer_directory):
    input_table = torch.eye(3, 2_880).bfloat16()
    save_file({"model.embed_tokens.weight": input_table}, tokenizer_directory / "b.safetensors")
    shard_by_tensor = {"lm_head.weight": "absent.safetensors", "model.embed_tokens.weight": "b.safetensors"}
    write_shard_index(tokenizer_directory, shard_by_tensor)

    vectors = embed_attributes(["calm"], CausalLMBackend(str(tokenizer_directory)))
    assert vectors.shape == (1, 2_880)
    assert vectors[0, :3] == pytest.approx([0.5**0.5, 0.5**0.5, 0])


def test_causal_backend_without_input_table_raises(tokenizer_directory):
    write_shard_index(tokenizer_directory, {})
    with pytest.raises(VoicelexError, match="no input table"):
        embed_attributes(["calm"], CausalLMBackend(str(tokenizer_directory)))
