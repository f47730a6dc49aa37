"""Training on audio and prompting with text: a small network from voice vectors to Kokoro's voices."""

import numpy as np
import torch
from rendering import describe_stock_voices, load_judge, load_stock_voices, render_stock_voices, render_voice
from shared import load_predictor, print_table
from voice_design import PROMPTS, check_measured_clauses, design_voices

from voicelex.predictor import get_engine
from voicelex.tts.speaker_space import SpeakerSpace

# The voices designed for the first half of the prompts add to the training data.
TRAINING_PROMPTS = PROMPTS[:10]
TEST_PROMPTS = PROMPTS[10:]


def train_mapping(speaker_vectors):
    """Train on the renders of `speaker_vectors`, and return a function from voice vectors to such vectors.

    The network sees only `condition(audio).vector`, and never a prompt.
    """
    predictor = load_predictor()
    inputs = predictor.condition([render_voice(vector) for vector in speaker_vectors]).vector
    # A synthesizer's recording conditions do not vary with its speaker vector.
    axis_mask = torch.from_numpy(get_engine(predictor).vector_space.voice_axis_mask)
    mean = np.mean(speaker_vectors, axis=0)
    space = SpeakerSpace(mean, np.array(speaker_vectors) - mean)
    targets = space.points.float()

    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Dropout(0.2),
        torch.nn.Linear(int(axis_mask.sum()), 128),
        torch.nn.GELU(),
        torch.nn.Linear(128, targets.shape[1]),
    )
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3, weight_decay=0.5)
    for _ in range(500):
        optimizer.zero_grad()
        (network(inputs[:, axis_mask]) - targets).square().sum(1).mean().backward()
        optimizer.step()
    network.eval().requires_grad_(False)
    return lambda vectors: [space.to_speaker_vector(point) for point in network(vectors[:, axis_mask])]


def summarize_adherence(prompts, renders, descriptions):
    """Return the table cells for renders, each of which should fit the prompt with the same index."""
    matches = [
        description.match(prompt.text) for description, prompt in zip(descriptions, prompts, strict=True)
    ]
    verdicts = [clause.verdict for match in matches for clause in match.clauses]
    outcomes = []
    for prompt, audio in zip(prompts, renders, strict=True):
        outcomes += [holds for _, holds in check_measured_clauses(prompt, audio)]
    return (
        f"{np.mean([match.score for match in matches]):.2f}",
        f"{verdicts.count('holds') / len(verdicts):.0%}",
        f"{np.mean(outcomes):.0%}",
    )


def generate_voices(designed_voices):
    """Train the mapping, and return each kind of input's mean norm and voices for `TEST_PROMPTS`."""
    map_vectors = train_mapping([*load_stock_voices().values(), *designed_voices])
    results = {}
    for label, seed in (("text, without a seed", None), ("text, with a seed", 0)):
        vectors = load_predictor().condition([prompt.text for prompt in TEST_PROMPTS], seed=seed).vector
        results[label] = (float(vectors.norm(dim=1).mean()), map_vectors(vectors))
    return results


def report_adherence(results):
    """Print the adherence of `generate_voices`' results, and of every stock voice to every prompt."""
    stock_renders = render_stock_voices()
    stock_vectors = [description.vector for description in describe_stock_voices(load_predictor())]
    stock_cells = summarize_adherence(
        prompts=[prompt for prompt in TEST_PROMPTS for _ in stock_renders],
        renders=stock_renders * len(TEST_PROMPTS),
        descriptions=describe_stock_voices(load_judge()) * len(TEST_PROMPTS),
    )
    rows = [("any stock voice", f"{np.linalg.norm(stock_vectors, axis=1).mean():.1f}", *stock_cells)]
    for label, (norm, voices) in results.items():
        renders = [render_voice(voice) for voice in voices]
        cells = summarize_adherence(TEST_PROMPTS, renders, load_judge().describe_batch(renders))
        rows.append((label, f"{norm:.1f}", *cells))
    header = ["Input", "Vector norm", "Match score", "Clauses that hold", "Pitch and pace clauses that hold"]
    print_table("A mapping trained on audio and prompted with text", header, rows)


def benchmark_conditioning():
    designs = design_voices(TRAINING_PROMPTS)
    designed_voices = [candidate.speaker_vector for candidates in designs for candidate in candidates]
    report_adherence(generate_voices(designed_voices))
