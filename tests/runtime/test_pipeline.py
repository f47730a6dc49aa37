"""Batching and threading do not change the order or the values of results."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch

from tests.support import MAN_PATH, WOMAN_PATH, max_score_difference, run_python
from voicelex import AttributePredictor, VoicelexError
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.audio.source import Clip
from voicelex.predictor import get_engine
from voicelex.runtime import reading, threads
from voicelex.runtime.pipeline import EncoderPipeline


class FakeGpuTensor(torch.Tensor):
    """A CPU tensor that takes the code path of a tensor on a GPU."""

    is_cpu = False


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setattr(threads, "get_worker_count", lambda: 2)


@pytest.fixture(scope="module")
def file_clips():
    paths = [MAN_PATH, WOMAN_PATH] * 10
    return [Clip(path, start=index / 10) for index, path in enumerate(paths)]


@pytest.fixture(scope="module")
def waveforms(man_samples, woman_samples):
    return [man_samples[:64_000], woman_samples[:64_000]] * 4


@pytest.fixture(scope="module")
def waveform_descriptions(predictor, waveforms):
    return predictor.describe_batch(waveforms, sample_rate=SAMPLE_RATE)


def assert_scores_close(actual_descriptions, expected_descriptions, tolerance):
    for actual, expected in zip(actual_descriptions, expected_descriptions, strict=True):
        assert max_score_difference(actual, expected) < tolerance


def test_describe_batch_in_threads_preserves_order(predictor, two_workers, file_clips):
    expected = [predictor.describe(clip) for clip in file_clips]
    assert_scores_close(predictor.describe_batch(file_clips), expected, 1e-4)


def test_describe_batch_in_threads_error_mentions_clip_index(predictor, two_workers, file_clips):
    with pytest.raises(VoicelexError, match=r"clip 20, missing\.wav"):
        predictor.describe_batch([*file_clips, "missing.wav", *file_clips])


def test_describe_batch_works_after_main_thread_exits():
    code = """
import sys, threading, voicelex
predictor = voicelex.AttributePredictor.from_pretrained()
def describe_after_main_thread():
    threading.main_thread().join()
    print(len(predictor.describe_batch([sys.argv[1]] * 16)))
threading.Thread(target=describe_after_main_thread).start()
"""
    assert run_python(code, MAN_PATH).strip() == "16"


def test_describe_batch_allows_generator_to_reuse_buffer(
    predictor, two_workers, waveforms, waveform_descriptions
):
    def generate_clips():
        buffer = np.empty_like(waveforms[0])
        for samples in waveforms:
            buffer[:] = samples
            yield buffer

    actual = predictor.describe_batch(generate_clips(), sample_rate=SAMPLE_RATE)
    assert_scores_close(actual, waveform_descriptions, 1e-4)


def test_describe_batch_allows_generator_to_reuse_file(
    predictor, two_workers, waveforms, waveform_descriptions, tmp_path
):
    def generate_clips():
        path = tmp_path / "clip.wav"
        for samples in waveforms:
            soundfile.write(path, samples, SAMPLE_RATE)
            yield path

    assert_scores_close(predictor.describe_batch(generate_clips()), waveform_descriptions, 1e-4)


def test_describe_batch_allows_repeated_open_file(predictor, two_workers):
    file = io.BytesIO(Path(MAN_PATH).read_bytes())
    assert_scores_close(predictor.describe_batch([file] * 8), [predictor.describe(MAN_PATH)] * 8, 1e-4)


def test_encode_clips_in_threads_matches_serial(predictor, man_samples, woman_samples, monkeypatch):
    silence = np.zeros(SAMPLE_RATE)
    clips = [np.tile(man_samples, 12), woman_samples, silence, np.tile(woman_samples, 5), man_samples]

    def encode_with_workers(worker_count):
        monkeypatch.setattr(threads, "get_worker_count", lambda: worker_count)
        return list(get_engine(predictor).pipeline.encode_clips(iter(clips), sample_rate=SAMPLE_RATE))

    serial_results = encode_with_workers(1)
    threaded_results = encode_with_workers(2)
    assert str(serial_results.pop(2)) == "<ndarray>: it is silent."
    assert str(threaded_results.pop(2)) == "<ndarray>: it is silent."
    for expected, actual in zip(serial_results, threaded_results, strict=True):
        assert actual.duration == expected.duration
        assert actual.embedding == pytest.approx(expected.embedding, abs=1e-3)


def test_map_in_threads_preserves_torch_thread_count_of_other_threads(two_workers):
    expected_count = torch.get_num_threads()
    assert list(threads.map_in_threads(abs, range(-3, 0))) == [3, 2, 1]
    assert torch.get_num_threads() == expected_count
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == expected_count


def test_map_in_threads_prefetch_is_bounded(two_workers):
    counter = itertools.count()
    assert next(threads.map_in_threads(abs, counter)) == 0
    assert next(counter) < 20


@pytest.mark.parametrize("sample_rate", [16_000, 22_050])
def test_describe_batch_reads_tensors_on_their_device(
    predictor, man_samples, woman_samples, sample_rate, monkeypatch
):
    originals = [man_samples, woman_samples[:30_001], np.tile(woman_samples, 7)]
    arrays = [soxr.resample(samples, SAMPLE_RATE, sample_rate) for samples in originals]
    expected = predictor.describe_batch(arrays, sample_rate=sample_rate)
    monkeypatch.delattr(reading, "read_windows")  # the CPU path now fails
    tensors = [FakeGpuTensor(torch.from_numpy(array)) for array in arrays]
    assert_scores_close(predictor.describe_batch(tensors, sample_rate=sample_rate), expected, 0.005)


@pytest.mark.parametrize("sample_rate", [16_000, 22_050])
@pytest.mark.parametrize("cause", ["silent", "NaN"])
def test_describe_invalid_tensor_on_device_raises(predictor, man_samples, sample_rate, cause, monkeypatch):
    monkeypatch.delattr(reading, "read_windows")  # the CPU path now fails
    invalid_samples = {"silent": np.zeros_like(man_samples), "NaN": np.append(man_samples, np.float32("nan"))}
    with pytest.raises(VoicelexError, match=cause):
        predictor.describe(FakeGpuTensor(torch.from_numpy(invalid_samples[cause])), sample_rate=sample_rate)


def test_describe_batch_does_not_depend_on_max_batch_seconds(waveforms, waveform_descriptions):
    predictor = AttributePredictor.from_pretrained(device="cpu", max_batch_seconds=1)
    actual = predictor.describe_batch(waveforms[:2], sample_rate=SAMPLE_RATE)
    assert_scores_close(actual, waveform_descriptions[:2], 1e-4)


def test_prediction_from_encoding_pass_matches_head(predictor):
    engine = get_engine(predictor)
    (features,) = engine.encode([MAN_PATH])
    actual = engine.head.split_prediction(features.prediction.values[None])
    for actual_values, expected_values in zip(actual, engine.head.predict([features]), strict=True):
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-4)


@pytest.mark.parametrize("value", ["5", True, np.nan, np.inf, [5], 1e308, 0])
def test_invalid_numeric_argument_raises(predictor, value):
    with pytest.raises(VoicelexError, match="max_batch_seconds is"):
        EncoderPipeline(get_engine(predictor).pipeline.encoder, max_batch_seconds=value)
    with pytest.raises(VoicelexError, match="seconds is"):
        predictor.describe_over_time(MAN_PATH, seconds=value)
    with pytest.raises(VoicelexError, match="speakers is"):
        predictor.describe_conversation(MAN_PATH, speakers=value)
