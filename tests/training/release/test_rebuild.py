"""A complete rebuild of the bundled weights, on a few speakers of each corpus and for a few steps."""

import csv
import json
from importlib.util import find_spec
from itertools import groupby, pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.datasets.source_files import write_calls, write_source_index
from tests.encoders.support import WHISPER_TINY, create_tiny_backbone
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, LISEDecomposer
from voicelex.datasets.corpora.voicenet import VOICENET_EMOTIONS, VOICENET_SCALES
from voicelex.encoders.compact.network import StageChannels
from voicelex.errors import VoicelexError
from voicelex.predictor import get_engine
from voicelex.runtime.pipeline import EncoderPipeline
from voicelex.training.distillation import batches, recipe, teacher_cache, trainer
from voicelex.training.distillation.teachers import SyllableTeacherConfig
from voicelex.training.gradient import loop
from voicelex.training.heads.scaling import ProbeInputs
from voicelex.training.release import build, large_head


def link_files(source, data_directory, output_directory):
    """Symlink `source`, or every file under it, at the same relative path in `output_directory`."""
    for path in [source, *source.rglob("*")]:
        if path.is_file():
            link_path = output_directory / path.relative_to(data_directory)
            link_path.parent.mkdir(parents=True, exist_ok=True)
            link_path.symlink_to(path)


def copy_table_subset(table_path, data_directory, output_directory, *, speaker_stride, rows_per_speaker):
    """Copy the first rows of every `speaker_stride`-th speaker of a table, and link their audio."""
    with table_path.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    speaker_groups = [list(group) for _, group in groupby(rows, lambda row: row["speaker"])]
    selected_rows = []
    for group in speaker_groups[::speaker_stride]:
        selected_rows += group[:rows_per_speaker]
    for row in selected_rows:
        link_files(table_path.parent / row.get("audio", row["speaker"]), data_directory, output_directory)
    with (output_directory / table_path.relative_to(data_directory)).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t")
        writer.writeheader()
        writer.writerows(selected_rows)


def write_encoder_sources(directory):
    """Write the sources other than VoiceNet. All their audio is the two example clips."""
    row = {"audio_blob": "audio", "sex": "m"}
    rows_by_source = {
        "common-voice-en": [row | {"speaker": name, "age": "30s", "same_as": ""} for name in "ab"],
        "common-voice-2017": [row | {"age": "40s"}],
        "coswara": [row | {"speaker": name, "age": 25} for name in "ab"],
    }
    for name, rows in rows_by_source.items():
        write_source_index(directory / name, rows)
        (directory / name / "audio").symlink_to(MAN_PATH)
    # The speaker "c" is held out, which leaves the call between "a" and "b".
    turns = [("agent", 0, 2_500, "hello"), ("caller", 1_000, 2_500, "hello")]
    calls_directory = write_calls(directory, pairwise("abc"), turns)
    (calls_directory / "agent").symlink_to(MAN_PATH)
    (calls_directory / "caller").symlink_to(WOMAN_PATH)


def save_tiny_syllable_teacher(directory):
    """Save a wav2vec2 with random weights and the real frame rate, and return its configuration."""
    from transformers import Wav2Vec2Config, Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "T"]
    vocabulary_path = directory / "vocab.json"
    vocabulary_path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    Wav2Vec2CTCTokenizer(vocabulary_path).save_pretrained(directory)
    config = Wav2Vec2Config(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        conv_dim=[4] * 7,
    )
    torch.manual_seed(0)
    Wav2Vec2ForCTC(config).save_pretrained(directory)
    return SyllableTeacherConfig(str(directory), "main")


@pytest.fixture(scope="module")
def small_bundle(data_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    for name in ("libritts-p", "librispeech/SPEAKERS.TXT", "noise", "music", "rooms", "sounds"):
        link_files(data_directory / name, data_directory, directory)
    for subset, stride in [("librispeech/train-clean-100", 30), ("libritts-r/train-clean-360", 40)]:
        for speaker_directory in sorted((data_directory / subset).iterdir())[::stride]:
            link_files(speaker_directory, data_directory, directory)
    link_files(min((data_directory / "librispeech/dev-other").iterdir()), data_directory, directory)
    for table, speaker_stride, rows_per_speaker in [
        ("common-voice/clips.tsv", 110, 1),
        ("crema-d/clips.tsv", 10, 8),
        ("emo-db/clips.tsv", 5, 2),
        ("pvqd/clips.tsv", 30, 1),
        ("speechocean762/speakers.tsv", 5, 1),
    ]:
        copy_table_subset(
            data_directory / table,
            data_directory,
            directory,
            speaker_stride=speaker_stride,
            rows_per_speaker=rows_per_speaker,
        )
    return directory


@pytest.fixture(scope="module")
def small_sources(data_directory, tmp_path_factory):
    """A sources directory whose VoiceNet has twelve of CREMA-D's clips, with random votes and scores."""
    directory = tmp_path_factory.mktemp("sources") / "voicenet-yodas"
    directory.mkdir()
    rng = np.random.default_rng(0)
    lines = ["repository\taudio_blob\tspeaker\tvotes\tmodel_scores_blob"]
    for index, path in enumerate(sorted(data_directory.glob("crema-d/*/*_IEO_HAP_HI.opus"))[:12]):
        (directory / f"audio{index}").symlink_to(path)
        scores = {f"{name}_best": rng.normal() for name in [*VOICENET_EMOTIONS, *VOICENET_SCALES]}
        (directory / f"scores{index}").write_text(json.dumps(scores))
        votes = ";".join(f"{name}=1/1/{rng.integers(3)}" for name in VOICENET_EMOTIONS)
        lines.append(f"owner/name\taudio{index}\tspeaker{index}\t{votes}\tscores{index}")
    (directory / "index.tsv").write_text("\n".join(lines))
    write_encoder_sources(directory.parent)
    return directory.parent


@pytest.fixture(scope="module")
def resumed_rebuild(small_bundle, small_sources, tmp_path_factory):
    """An interrupted and resumed rebuild's output directory, saved steps and distilled encoder."""
    for package in (
        "resemblyzer",
        "parselmouth",
        "pyroomacoustics",
        "silero_vad",
        "onnxruntime",
        "distillmos",
    ):
        if not find_spec(package):  # Importing silero_vad would change torch's thread count.
            pytest.skip(f"rebuilding needs {package}")
    output_directory = tmp_path_factory.mktemp("weights")
    augmenter = build.load_training_augmenter(small_bundle, variety=1)
    save_state = loop._save_state
    saved_steps = []
    refit_projection = Mock(wraps=build.refit_speaker_projection)

    def save_and_interrupt_once(state_directory, progress, stateful_objects):
        save_state(state_directory, progress, stateful_objects)
        saved_steps.append(progress.step)
        if len(saved_steps) == 1:
            raise KeyboardInterrupt

    def run_rebuild():
        build.rebuild_bundled_weights(
            small_bundle,
            output_directory,
            cache_directory=output_directory / "cache",
            sources_directory=small_sources,
            steps=4,
            device="cpu",
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "LARGE_BACKBONE", create_tiny_backbone(tmp_path_factory.mktemp("backbone")))
        patch.setattr(large_head, "AFFECT_INPUTS", ProbeInputs(compact=0))
        patch.setattr(large_head, "_CLASS_INPUTS", ProbeInputs(compact=0))
        patch.setattr(teacher_cache, "WHISPER_TEACHER_CONFIG", WHISPER_TINY)
        syllable_teacher = save_tiny_syllable_teacher(tmp_path_factory.mktemp("wav2vec2"))
        patch.setattr(teacher_cache, "SYLLABLE_TEACHER_CONFIG", syllable_teacher)
        patch.setattr(build, "load_training_augmenter", lambda data_directory: augmenter)
        patch.setattr(build, "Schedule", lambda **settings: loop.Schedule(steps=20, **settings))
        patch.setattr(build, "refit_speaker_projection", refit_projection)
        patch.setattr(batches, "_MAX_WHITENING_CROPS", 256)
        patch.setattr(trainer, "LEARNING_RATE", 2e-5)
        patch.setattr(trainer, "CHECKPOINT_INTERVAL", 2)
        patch.setattr(loop, "_save_state", save_and_interrupt_once)
        with pytest.raises(KeyboardInterrupt):
            run_rebuild()
        # The second run fails unless it reads the teacher's targets from the cache.
        patch.setattr(recipe, "compute_teacher_targets", None)
        run_rebuild()
    distilled_encoder = refit_projection.call_args.args[0]
    return output_directory, saved_steps, distilled_encoder


@pytest.fixture(scope="module")
def weights_directory(resumed_rebuild):
    output_directory, _, _ = resumed_rebuild
    return output_directory


@pytest.fixture(scope="module")
def rebuilt_predictor(weights_directory):
    return AttributePredictor.from_pretrained(weights_directory / "default", device="cpu")


def test_rebuild_resumes_from_saved_step(resumed_rebuild):
    _, saved_steps, _ = resumed_rebuild
    assert saved_steps == [2, 4]


def test_rebuild_preserves_axes(rebuilt_predictor, predictor):
    assert rebuilt_predictor.axes == predictor.axes


def test_rebuild_updates_encoder(rebuilt_predictor, predictor):
    assert get_engine(rebuilt_predictor).encoder_fingerprint != get_engine(predictor).encoder_fingerprint


def test_rebuilt_encoder_stays_near_initial_encoder(resumed_rebuild, rebuilt_predictor, predictor):
    """Four steps change little, so a large difference means that folding the normalization layers failed.

    Refitting the projection rotates the embedding, so the embedding is compared before that stage.
    """
    _, _, distilled_encoder = resumed_rebuild
    (distilled,) = EncoderPipeline(distilled_encoder).encode_clips_or_raise([MAN_PATH])
    actual = rebuilt_predictor.describe(MAN_PATH)
    expected = predictor.describe(MAN_PATH)
    assert distilled.embedding @ expected.embedding > 0.85
    assert actual.measures["pitch_hz"] == pytest.approx(expected.measures["pitch_hz"], rel=0.02)


def test_rebuilt_default_head_separates_male_and_female(rebuilt_predictor):
    man, woman = rebuilt_predictor.describe_batch([MAN_PATH, WOMAN_PATH], ["masculine"])
    assert man.scores["masculine"] > 0.6 > 0.4 > woman.scores["masculine"]


def test_rebuilt_large_head_has_default_axes(weights_directory, rebuilt_predictor):
    config = json.loads((weights_directory / "large" / "config.json").read_text())
    assert config["encoder"] == {"bundled": get_engine(rebuilt_predictor).encoder_fingerprint}
    assert [axis["name"] for axis in config["heads"]["default"]["axis_records"]] == list(
        rebuilt_predictor.axes
    )


def test_rebuilt_paper_head_separates_male_and_female(weights_directory):
    paper = AttributePredictor.from_pretrained(weights_directory / "default", head="paper", device="cpu")
    assert paper.describe(MAN_PATH).scores["masculine"] > paper.describe(WOMAN_PATH).scores["masculine"]


def test_rebuilt_decomposer_distinguishes_voices(weights_directory, rebuilt_predictor):
    decomposer = LISEDecomposer.from_pretrained(weights_directory / "lise", predictor=rebuilt_predictor)
    assert np.ptp(decomposer.transform([MAN_PATH, WOMAN_PATH]), axis=0).any()


@pytest.mark.parametrize("model_name", ["default", "large", "lise"])
def test_rebuilt_card_has_license_and_credits(weights_directory, model_name):
    card = (weights_directory / model_name / "README.md").read_text()
    assert "license: apache-2.0" in card
    assert build.CREDITS in card


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"from_scratch": True, "steps": 0}, "untrained encoder"),
        ({"from_scratch": True, "fine_tune": True}, "excludes from_scratch"),
        ({"channels": StageChannels(96, 160, 128)}, "needs fine_tune"),
        ({"channels": StageChannels(96, 160, 128), "fine_tune": True, "steps": 0}, "steps above 0"),
    ],
)
def test_rebuild_with_contradictory_options_raises(tmp_path, options, message):
    with pytest.raises(VoicelexError, match=message):
        build.rebuild_bundled_weights(
            tmp_path, tmp_path, cache_directory=tmp_path, sources_directory=tmp_path, **options
        )
