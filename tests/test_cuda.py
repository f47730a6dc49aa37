"""Behavior that can only be tested on a real GPU."""

import multiprocessing

import numpy as np
import pytest
import soxr
import torch
from torch.nn.utils.rnn import pad_sequence

from tests.encoders.support import require_backbone
from tests.support import MAN_PATH, WOMAN_PATH, max_score_difference
from voicelex import AttributePredictor
from voicelex.audio.constants import SAMPLE_RATE
from voicelex.encoders.backbone_config import WHISPER_SMALL
from voicelex.errors import AudioError
from voicelex.runtime import reading
from voicelex.tts import VoiceLoss

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

INVALID_CONVERTERS = {
    "silent": np.zeros_like,
    "NaN": lambda samples: np.append(samples, np.float32("nan")),
    "infinite": lambda samples: np.append(samples, np.float32("inf")),
    "short": lambda samples: samples[:1_000],
    "three samples": lambda samples: samples[:3],
    "empty": lambda samples: samples[:0],
}


@pytest.fixture(scope="module")
def gpu_predictor():
    return AttributePredictor.from_pretrained()


@pytest.fixture(scope="module")
def large_gpu_predictor():
    require_backbone(WHISPER_SMALL)
    return AttributePredictor.from_pretrained(size="large")


@pytest.fixture(scope="module")
def clips(man_samples, woman_samples):
    return [man_samples, woman_samples[8_000:30_333], np.tile(woman_samples, 7)]


@pytest.fixture
def gpu_batch(clips):
    """The padded waveforms and the lengths of the two shorter clips."""
    waveforms = [torch.from_numpy(clip) for clip in clips[:2]]
    lengths = torch.tensor([len(waveform) for waveform in waveforms])
    return pad_sequence(waveforms, batch_first=True).cuda(), lengths.cuda()


def assert_scores_close(actual_descriptions, expected_descriptions, tolerance):
    for actual, expected in zip(actual_descriptions, expected_descriptions, strict=True):
        assert max_score_difference(actual, expected) < tolerance


def test_from_pretrained_defaults_to_cuda(gpu_predictor):
    assert gpu_predictor.device.type == "cuda"


def test_describe_batch_of_files_matches_cpu(gpu_predictor, predictor):
    paths = [MAN_PATH, WOMAN_PATH] * 20
    assert_scores_close(gpu_predictor.describe_batch(paths), predictor.describe_batch(paths), 0.01)


@pytest.mark.parametrize("sample_rate", [16_000, 24_000, 44_100])
def test_describe_batch_of_gpu_tensors_matches_cpu(gpu_predictor, predictor, clips, sample_rate, monkeypatch):
    arrays = [soxr.resample(clip, SAMPLE_RATE, sample_rate) for clip in clips]
    cpu_descriptions = predictor.describe_batch(arrays, sample_rate=sample_rate)
    monkeypatch.delattr(reading, "read_windows")  # the CPU path now fails
    tensors = [torch.from_numpy(array)[None].cuda() for array in arrays]
    gpu_descriptions = gpu_predictor.describe_batch(tensors, sample_rate=sample_rate)
    assert_scores_close(gpu_descriptions, cpu_descriptions, 0.01)
    for actual, expected in zip(gpu_descriptions, cpu_descriptions, strict=True):
        assert actual.recording.snr_db == pytest.approx(expected.recording.snr_db, abs=0.3)


@pytest.mark.parametrize("defect", INVALID_CONVERTERS)
def test_describe_invalid_gpu_tensor_raises_same_error_as_cpu(gpu_predictor, predictor, man_samples, defect):
    samples = torch.from_numpy(INVALID_CONVERTERS[defect](man_samples))
    with pytest.raises(AudioError) as cpu_error:
        predictor.describe(samples, sample_rate=SAMPLE_RATE)
    with pytest.raises(AudioError) as gpu_error:
        gpu_predictor.describe(samples.cuda(), sample_rate=SAMPLE_RATE)
    assert str(gpu_error.value) == str(cpu_error.value)


def test_describe_batch_allows_generator_to_reuse_buffer_on_its_stream(
    gpu_predictor, man_samples, woman_samples
):
    tensors = [torch.from_numpy(samples[:64_000]).cuda() for samples in (man_samples, woman_samples)] * 200
    expected = gpu_predictor.describe_batch(tensors, sample_rate=SAMPLE_RATE)
    buffer = torch.empty_like(tensors[0])
    with torch.cuda.stream(torch.cuda.Stream()):
        actual = gpu_predictor.describe_batch(map(buffer.copy_, tensors), sample_rate=SAMPLE_RATE)
    assert_scores_close(actual, expected, 1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_describe_batch_synchronizes_only_on_its_results(gpu_predictor, clips, device):
    tensors = [torch.from_numpy(clip).to(device) for clip in clips[:2]] * 100
    expected = gpu_predictor.describe_batch(tensors, sample_rate=SAMPLE_RATE)
    torch.cuda.set_sync_debug_mode("error")  # it allows waiting for an event
    try:
        actual = gpu_predictor.describe_batch(tensors, sample_rate=SAMPLE_RATE)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_scores_close(actual, expected, 1e-4)


def test_describe_batch_recovers_from_out_of_memory(gpu_predictor, predictor, caplog):
    torch.cuda.empty_cache()
    _, total_bytes = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 150e6) / total_bytes)
    try:
        with caplog.at_level("INFO", "voicelex"):
            actual = gpu_predictor.describe_batch([MAN_PATH] * 128)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory" in caplog.text
    assert_scores_close(actual, [predictor.describe(MAN_PATH)] * 128, 0.01)


def test_describe_conversation_matches_cpu(gpu_predictor, predictor, man_samples, woman_samples):
    conversation = (np.concatenate([man_samples, woman_samples, man_samples]), SAMPLE_RATE)
    actual_turns = [speaker.turns for speaker in gpu_predictor.describe_conversation(conversation)]
    expected_turns = [speaker.turns for speaker in predictor.describe_conversation(conversation)]
    assert len(actual_turns) == 2
    assert actual_turns == expected_turns


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_voice_loss_backpropagates_without_synchronizing(gpu_predictor, gpu_batch, dtype):
    voice_loss = VoiceLoss(gpu_predictor)
    waveforms, lengths = gpu_batch
    targets = ["a calm, deep woman", gpu_predictor.describe(MAN_PATH)]
    expected = voice_loss(waveforms.requires_grad_(), lengths, targets, sample_rate=24_000)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            actual = voice_loss(waveforms, lengths, targets, sample_rate=24_000)
        actual.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert actual.item() == pytest.approx(expected.item(), rel=0.03)
    assert waveforms.grad.isfinite().all()
    assert waveforms.grad.any()


def test_voice_module_compiles_to_cuda_graph(gpu_predictor, gpu_batch):
    module = gpu_predictor.as_module()
    compiled_module = torch.compile(module, mode="reduce-overhead", fullgraph=True)
    for _ in range(3):  # the third call is the first replay
        torch.testing.assert_close(compiled_module(*gpu_batch), module(*gpu_batch), atol=0.02, rtol=0)


def test_large_describe_batch_matches_cpu(large_gpu_predictor, clips):
    cpu_predictor = AttributePredictor.from_pretrained(size="large", device="cpu")
    words = [*cpu_predictor.words, "old", "angry", "British accent", "speaking English"]
    expected = cpu_predictor.describe_batch(clips, words, sample_rate=SAMPLE_RATE)
    assert_scores_close(
        large_gpu_predictor.describe_batch(clips, words, sample_rate=SAMPLE_RATE), expected, 0.01
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_large_module_backpropagates_without_synchronizing(large_gpu_predictor, gpu_batch, dtype):
    module = large_gpu_predictor.as_module()
    waveforms, lengths = gpu_batch
    expected = module(waveforms.requires_grad_(), lengths)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            actual = module(waveforms, lengths)
        actual.mean().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual, expected, atol=0.3, rtol=0)
    assert waveforms.grad.isfinite().all()
    assert waveforms.grad.any()


def test_forked_worker_falls_back_to_cpu(gpu_predictor):
    expected_scores = gpu_predictor.describe(MAN_PATH).scores
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def describe_in_child():
        results.put((gpu_predictor.device.type, gpu_predictor.describe(MAN_PATH).scores))

    child = context.Process(target=describe_in_child)
    child.start()
    assert results.get(timeout=60) == ("cpu", pytest.approx(expected_scores, abs=0.01))
    child.join()
