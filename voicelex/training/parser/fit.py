"""Training of the tagger on model-labelled prompts and on prompts generated from templates."""

import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
import torch.nn.functional as F

from voicelex.text.parser.features import TokenFeatures
from voicelex.text.parser.lexemes import TermLookup
from voicelex.text.parser.tagger import ROLES, FeatureEncoder, encode_lines, format_feature_names
from voicelex.training.parser.examples import Example, create_example
from voicelex.training.parser.generation import DATA_DIRECTORY, PromptGenerator, load_templates
from voicelex.training.parser.network import TaggerNetwork, compute_word_vectors

logger = logging.getLogger(__name__)

_LABELLED_PROMPT_REPEATS = 2
_RECOMBINATIONS_PER_PROMPT = 12
_BATCH_TOKENS = 500
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.05
_MIN_FEATURE_COUNT = 4
# The rates at which a token loses its word embedding, its word vector, and its lexicon entry. They teach the
# tagger to read the words that it has not seen.
_WORD_DROPOUT = 0.12
_VECTOR_DROPOUT = 0.06
_TERM_DROPOUT = 0.03


def train_tagger(
    lookup: TermLookup, *, prompt_count: int = 36_000, epoch_count: int = 3, seed: int = 0
) -> dict[str, np.ndarray]:
    """Train a tagger on `prompts.txt` and `prompt_count` generated prompts, and return its tensors."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    words, word_vectors = compute_word_vectors()
    common_words = set(words)
    generator = PromptGenerator(lookup, words, rng)
    labelled_lines = read_labelled_prompts()
    lines = labelled_lines * _LABELLED_PROMPT_REPEATS
    lines += [generator.recombine_prompt(line) for line in labelled_lines * _RECOMBINATIONS_PER_PROMPT]
    lines += [generator.generate_prompt() for _ in range(prompt_count)]
    examples = [create_example(line, lookup, common_words) for line in lines]

    written_lines = [*labelled_lines, *(item for items in load_templates().values() for item in items)]
    feature_names = _select_feature_names(examples, " ".join(written_lines))
    encoder = FeatureEncoder(feature_names, words)
    network = TaggerNetwork(len(feature_names) + 1, word_vectors)
    _fit_network(network, encoder, examples, epoch_count, rng)
    return network.export_tensors() | {
        "features": encode_lines(feature_names),
        "words": encode_lines(words),
        "filler_words": encode_lines(_find_filler_words(examples)),
    }


def read_labelled_prompts() -> list[str]:
    """Return the lines of `prompts.txt` without its comments."""
    lines = (DATA_DIRECTORY / "prompts.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def _select_feature_names(examples: Sequence[Example], written_text: str) -> list[str]:
    """Return the frequent features. A word gets its own embedding only if it occurs in `written_text`.

    The words sampled from the lexicon get none, so the tagger reads them as it will read a new entry.
    """
    written_words = {"0", "<comma>", "<stop>", *re.findall(r"[\w']+", written_text.casefold())}
    token_counts = Counter(token for example in examples for token in example.features)
    counts: Counter[str] = Counter()
    for token, count in token_counts.items():
        names = format_feature_names(token if token.word in written_words else token._replace(word=""))
        counts.update({name: count for name in names if not name.endswith("=")})
    return sorted(name for name, count in counts.items() if count >= _MIN_FEATURE_COUNT)


def _find_filler_words(examples: Sequence[Example]) -> list[str]:
    filler_index = ROLES.index("filler")
    filler_words: set[str] = set()
    for example in examples:
        pairs = zip(example.features, example.roles, strict=True)
        filler_words.update(
            token.word for token, role in pairs if role == filler_index and not token.position
        )
    return sorted(filler_words)


def _fit_network(
    network: TaggerNetwork,
    encoder: FeatureEncoder,
    examples: Sequence[Example],
    epoch_count: int,
    rng: random.Random,
) -> None:
    """Minimize the sum of the cross-entropies of the roles and of the polarities."""
    rows = [
        np.column_stack([encoder.encode_tokens(item.features), item.roles, item.polarities])
        for item in examples
    ]
    batches = [batch for _ in range(epoch_count) for batch in _create_batches(rows, rng)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches), pct_start=0.1)
    losses = []
    for batch in batches:
        logits = network(_drop_features(batch[..., :-2], encoder)).flatten(end_dim=1)
        role_loss = F.cross_entropy(logits[:, : len(ROLES)], batch[..., -2].flatten(), reduction="sum")
        polarity_loss = F.cross_entropy(logits[:, len(ROLES) :], batch[..., -1].flatten(), reduction="sum")
        loss = (role_loss + polarity_loss) / _BATCH_TOKENS
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if len(losses) % 500 == 0:
            logger.info("step %d of %d: loss %.4f", len(losses), len(batches), np.mean(losses[-500:]))


def _create_batches(prompts: Sequence[np.ndarray], rng: random.Random) -> list[torch.Tensor]:
    """Shuffle the prompts into batches of equal length, which need no padding."""
    prompts_by_length = defaultdict(list)
    for prompt in rng.sample(prompts, len(prompts)):
        prompts_by_length[len(prompt)].append(prompt)
    batches = [
        torch.from_numpy(np.stack(batch))
        for length, group in prompts_by_length.items()
        for batch in batched(group, _BATCH_TOKENS // length + 1, strict=False)
    ]
    rng.shuffle(batches)
    return batches


def _drop_features(indices: torch.Tensor, encoder: FeatureEncoder) -> torch.Tensor:
    """Return a copy of `indices` in which random tokens look like unfamiliar or unknown words."""
    indices = indices.clone()
    columns = dict(zip((*TokenFeatures._fields, "vector"), indices.unbind(-1), strict=True))
    shape = indices.shape[:-1]
    is_word = columns["suffix"] != 0  # a short word is usually a function word, which is never unfamiliar
    is_single_term = (columns["word_class"] == encoder.feature_indices["word_class=term"]) & (
        columns["position"] == 0
    )
    loses_term = is_single_term & (torch.rand(shape) < _TERM_DROPOUT)
    loses_vector = is_word & (torch.rand(shape) < _VECTOR_DROPOUT)
    loses_word = is_word & (torch.rand(shape) < _WORD_DROPOUT)
    columns["word"][loses_word | loses_vector | loses_term] = 0
    columns["vector"][loses_vector] = 0
    columns["word_class"][loses_term] = encoder.feature_indices["word_class=unknown"]
    columns["term_class"][loses_term] = 0
    return indices
