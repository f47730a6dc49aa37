"""The model as a torch module and as an ONNX file."""

import json

import numpy as np
import pytest
import soxr
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.utils.rnn import pad_sequence

from tests.support import MAN_PATH, REPOSITORY_ROOT, run_python
from voicelex import AttributePredictor, VoicelexError
from voicelex.cli.main import main
from voicelex.training.augmentation import effects

ONNX_WORDS = ["deep", "very calm", "not breathy", "old", "noisy", "a woman", "whispering", "a calm old man"]


def pad_clips(clips, padding_value=0.0):
    """Return (batch, samples) waveforms and their (batch,) lengths."""
    tensors = [torch.from_numpy(clip) for clip in clips]
    waveforms = pad_sequence(tensors, batch_first=True, padding_value=padding_value)
    return waveforms, torch.tensor([len(clip) for clip in clips])


def require_onnx():
    pytest.importorskip("onnxruntime", reason="needs ONNX Runtime")
    pytest.importorskip("onnxscript", reason="needs ONNX Script")


@pytest.fixture(scope="module")
def float32_predictor():
    return AttributePredictor.from_pretrained(device="cpu", precision="float32")


@pytest.fixture(scope="module")
def clips(man_samples, woman_samples):
    whispered = effects.convert_to_whisper(woman_samples[:48_000], np.random.default_rng(0))
    return [man_samples[:70_001], woman_samples[8_000:30_333], whispered]


@pytest.fixture(scope="module")
def onnx_path(tmp_path_factory):
    """A 24 kHz model, exported through torch.export with a dynamic batch size and length."""
    require_onnx()
    path = tmp_path_factory.mktemp("onnx") / "voice.onnx"
    assert (
        main(["export", "--onnx", str(path), "--vocab", ",".join(ONNX_WORDS), "--sample-rate", "24000"]) == 0
    )
    return path


@pytest.mark.parametrize("sample_rate", [8_000, 16_000, 22_050, 24_000, 44_100])
def test_module_matches_describe_with_nan_padding(float32_predictor, clips, sample_rate):
    clips = [soxr.resample(clip, 16_000, sample_rate) for clip in clips]
    waveforms, lengths = pad_clips(clips, torch.nan)
    vectors = float32_predictor.as_module(sample_rate=sample_rate)(waveforms, lengths)
    expected = [float32_predictor.describe(clip, sample_rate=sample_rate).vector for clip in clips]
    np.testing.assert_allclose(vectors, expected, atol=5e-3)


@pytest.mark.parametrize("head", ["default", "paper"])
def test_module_matches_describe_for_each_head(head, man_samples):
    predictor = AttributePredictor.from_pretrained(head=head, device="cpu", precision="float32")
    vectors = predictor.as_module()(torch.from_numpy(man_samples)[None, None])
    np.testing.assert_allclose(vectors[0], predictor.describe(MAN_PATH).vector, atol=1e-3)


@pytest.mark.parametrize("head", ["default", "paper"])
def test_module_does_not_share_weights_with_predictor(head):
    predictor = AttributePredictor.from_pretrained(head=head, device="cpu", precision="float32")
    module = predictor.as_module()
    expected = predictor.describe(MAN_PATH).vector
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.zero_()
    np.testing.assert_array_equal(predictor.describe(MAN_PATH).vector, expected)


def test_module_parameters_are_frozen(float32_predictor):
    assert not any(parameter.requires_grad for parameter in float32_predictor.as_module().parameters())


@pytest.mark.parametrize("use_autocast", [False, True])
def test_module_gradients_are_finite_for_whispers_and_silence(float32_predictor, clips, use_autocast):
    waveforms, lengths = pad_clips([*clips, np.zeros(9_000, np.float32), np.zeros(0, np.float32)])
    module = float32_predictor.as_module(sample_rate=24_000)
    with torch.autocast("cpu", enabled=use_autocast):
        vectors = module(waveforms.requires_grad_(), lengths)
    vectors.sum().backward()

    assert vectors.dtype == torch.float32
    assert vectors.isfinite().all()
    assert waveforms.grad.isfinite().all()
    assert waveforms.grad[1, : lengths[1]].any()
    assert not waveforms.grad[1, lengths[1] :].any()
    assert (vectors - module(waveforms, lengths))[:2].abs().mean() < 0.03


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch, but no GPU")
def test_module_runs_without_device_synchronization(float32_predictor):
    """Fake tensors raise if a value is read or if devices are mixed."""
    module = float32_predictor.as_module(sample_rate=24_000)
    with FakeTensorMode(allow_non_fake_inputs=True) as fake_mode:
        fake_state = {
            name: torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")
            for name, tensor in (*module.named_parameters(), *module.named_buffers())
        }
        waveforms = torch.empty(2, 30_000, device="cuda")
        lengths = torch.empty(2, dtype=torch.long, device="cuda")
        vectors = torch.func.functional_call(module, fake_state, (waveforms, lengths))
    assert vectors.fake_mode is fake_mode
    assert vectors.device.type == "cuda"
    assert vectors.shape == (2, len(float32_predictor.axes))


def test_module_compiles_as_one_graph(float32_predictor, clips):
    module = float32_predictor.as_module()
    waveforms, lengths = pad_clips(clips)
    compiled_module = torch.compile(module, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled_module(waveforms, lengths), module(waveforms, lengths))


def test_module_unbatched_waveform_raises(float32_predictor):
    with pytest.raises(VoicelexError, match=r"expected \(batch, samples\)"):
        float32_predictor.as_module()(torch.zeros(16_000))


def test_module_fractional_lengths_raises(float32_predictor):
    with pytest.raises(VoicelexError, match="whole number of samples"):
        float32_predictor.as_module()(torch.zeros(2, 16_000), torch.tensor([1.0, 0.5]))


def test_as_module_unsupported_sample_rate_raises(float32_predictor):
    with pytest.raises(VoicelexError, match="no simple ratio"):
        float32_predictor.as_module(sample_rate=44_101)


def test_condition_gives_same_values_for_tensor_and_array(float32_predictor, man_samples):
    samples = man_samples[:48_000]
    waveform = torch.from_numpy(samples).requires_grad_()
    actual = float32_predictor.condition(["a deep voice", waveform], sample_rate=16_000)
    expected = float32_predictor.condition(["a deep voice", (samples, 16_000)])
    for actual_values, expected_values in zip(actual, expected, strict=True):
        torch.testing.assert_close(actual_values, expected_values, atol=2e-3, rtol=0)


def test_condition_propagates_gradients_to_waveform(float32_predictor, man_samples):
    waveform = torch.from_numpy(man_samples[:48_000]).requires_grad_()
    conditioning = float32_predictor.condition(["a deep voice", waveform], sample_rate=16_000)
    for values in (conditioning.vector, conditioning.text):
        (gradient,) = torch.autograd.grad(values[1, 0], waveform, retain_graph=True)
        assert gradient.any()


def test_onnx_export_unsupported_word_fails(tmp_path, capsys):
    require_onnx()
    assert main(["export", "--onnx", str(tmp_path / "voice.onnx"), "--vocab", "deep,a Scottish accent"]) == 1
    assert "Scottish" in capsys.readouterr().err


def test_onnx_export_preserves_other_file(tmp_path, capsys):
    require_onnx()
    path = tmp_path / "voice.onnx"
    path.write_bytes(b"another model")
    assert main(["export", "--onnx", str(path)]) == 1
    assert "exists" in capsys.readouterr().err
    assert path.read_bytes() == b"another model"


def test_onnx_file_contains_no_local_paths(onnx_path):
    assert str(REPOSITORY_ROOT).encode() not in onnx_path.read_bytes()


def test_onnx_metadata_gives_scale_of_each_word(onnx_path):
    import onnx

    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(onnx_path).metadata_props}
    assert metadata["scales"] == ["rank"] * 5 + ["probability"] * 3


def test_onnx_scores_match_describe(float32_predictor, clips, onnx_path):
    import onnxruntime

    clips = [soxr.resample(clip, 16_000, 24_000) for clip in clips]
    waveforms, lengths = pad_clips(clips)
    session = onnxruntime.InferenceSession(onnx_path)
    (scores,) = session.run(["scores"], {"waveforms": waveforms.numpy(), "lengths": lengths.numpy()})
    descriptions = float32_predictor.describe_batch(clips, ONNX_WORDS, sample_rate=24_000)
    expected = [[description.scores[word] for word in ONNX_WORDS] for description in descriptions]
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_onnx_example_runs_without_torch(float32_predictor, onnx_path):
    example = (REPOSITORY_ROOT / "examples" / "run_onnx.py").read_text()
    output = run_python(f"{example}\nimport sys\nassert 'torch' not in sys.modules", onnx_path, MAN_PATH)
    expected = float32_predictor.describe(MAN_PATH, ONNX_WORDS).scores
    assert json.loads(output) == pytest.approx(expected, abs=0.01)
