"""Device selection across processes, with a fake GPU that a forked child cannot use."""

import io
import os
import pickle
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import MAN_PATH, TrigramBackend
from voicelex import AttributePredictor, VoicelexError
from voicelex.encoders.compact.model import CompactEncoder
from voicelex.predictor import get_engine
from voicelex.text.backends import SentenceTransformerBackend

FORK_ERROR_MESSAGE = "Cannot re-initialize CUDA in forked subprocess. Use the 'spawn' start method"


@pytest.fixture
def fake_gpu(monkeypatch):
    """A GPU that only process `owner_pid` may use. Encoders report it as their device but run on the CPU."""
    gpu = SimpleNamespace(owner_pid=os.getpid())
    original_empty = torch.empty

    def check_access(device):
        if torch.device(device).type == "cuda" and gpu.owner_pid != os.getpid():
            raise RuntimeError(FORK_ERROR_MESSAGE)

    def move_encoder(encoder, device):
        check_access(encoder.device)
        check_access(device)
        encoder.fake_device = device
        return encoder

    def get_encoder_device(encoder):
        return vars(encoder).get("fake_device", torch.device("cpu"))

    def create_empty_tensor(*shape, **options):
        if not str(options.get("device")).startswith("cuda"):
            return original_empty(*shape, **options)
        check_access(options["device"])
        return SimpleNamespace(device=torch.device(options["device"]))

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: gpu.owner_pid != os.getpid())
    monkeypatch.setattr(torch, "empty", create_empty_tensor)
    monkeypatch.setattr(CompactEncoder, "to", move_encoder)
    monkeypatch.setattr(CompactEncoder, "device", property(get_encoder_device))
    return gpu


@pytest.fixture
def text_model_devices(monkeypatch, tmp_path):
    """The device of each load of a fake sentence-transformers model, in order."""
    devices = []

    def load_model(model_name, *, revision, device):
        devices.append(device)
        backend = TrigramBackend(embedding_dim=768)
        model = SimpleNamespace(parameters=list, encode=lambda texts, **_: backend.embed(texts))
        model.float = lambda: model
        return model

    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=load_model))
    monkeypatch.setenv("VOICELEX_CACHE", str(tmp_path))
    return devices


def run_in_fork(function):
    """Return the result of calling `function` in a DataLoader's forked worker."""
    loader = torch.utils.data.DataLoader(
        [0], num_workers=1, collate_fn=lambda _: function(), multiprocessing_context="fork", timeout=120
    )
    (result,) = loader
    return result


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("origin", ["loaded", "inherited", "unpickled"])
def test_forked_worker_defaults_to_cpu(predictor, origin, request):
    expected_scores = predictor.describe(MAN_PATH).scores
    request.getfixturevalue("fake_gpu")
    parent_predictor = AttributePredictor.from_pretrained()
    pickled_predictor = pickle.dumps(parent_predictor)
    predictor_factories = {
        "loaded": AttributePredictor.from_pretrained,
        "inherited": lambda: parent_predictor,
        "unpickled": lambda: pickle.loads(pickled_predictor),
    }

    def describe_in_child():
        child_predictor = predictor_factories[origin]()
        return child_predictor.device.type, child_predictor.describe(MAN_PATH).scores

    assert run_in_fork(describe_in_child) == ("cpu", pytest.approx(expected_scores, abs=1e-4))
    assert parent_predictor.device.type == "cuda"


def test_forked_worker_explicit_cuda_error_mentions_remedy(fake_gpu):
    predictor = AttributePredictor.from_pretrained(device="cuda")

    def capture_error_message():
        with pytest.raises(VoicelexError) as raised:
            predictor.describe(MAN_PATH)
        return str(raised.value)

    message = run_in_fork(capture_error_message)
    assert "forked" in message
    assert "'spawn'" in message
    assert "device='cpu'" in message


def test_pickled_predictor_contains_only_cpu_weights(fake_gpu):
    device_types = []

    class DeviceRecordingPickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, CompactEncoder):
                device_types.append(value.device.type)

    DeviceRecordingPickler(io.BytesIO()).dump(AttributePredictor.from_pretrained())
    assert device_types == ["cpu"]


@pytest.mark.parametrize(("requested_device", "expected_type"), [(None, "cuda"), ("cpu", "cpu")])
def test_unpickled_predictor_resolves_requested_device(fake_gpu, requested_device, expected_type):
    predictor = copy_by_pickling(AttributePredictor.from_pretrained(device=requested_device))
    assert predictor.device.type == expected_type


@pytest.mark.parametrize(
    ("options", "expected_device"),
    [
        ({"device": "cpu"}, "cpu"),
        ({"device": "cpu", "head": "paper"}, "cpu"),
        ({"device": torch.device("cuda:1"), "text_backend": "org/letters"}, "cuda:1"),
        ({"device": "cpu", "text_backend": SentenceTransformerBackend("org/custom", device="mps")}, "mps"),
    ],
)
def test_from_pretrained_passes_device_to_text_model(fake_gpu, text_model_devices, options, expected_device):
    predictor = copy_by_pickling(AttributePredictor.from_pretrained(**options))
    get_engine(predictor).scorer.backend.embed(["warm"])
    assert text_model_devices == [expected_device]


def test_text_model_on_default_device_reloads_once_on_cpu_after_fork(fake_gpu, text_model_devices):
    backend = SentenceTransformerBackend()
    backend.embed(["warm"])
    fake_gpu.owner_pid = None  # simulates being in a forked child
    backend.embed(["warm"])
    backend.embed(["cold"])
    assert text_model_devices == [None, "cpu"]


def test_text_model_on_explicit_cuda_raises_after_fork(fake_gpu, text_model_devices):
    backend = SentenceTransformerBackend(device="cuda")
    backend.embed(["warm"])
    assert text_model_devices == ["cuda"]
    fake_gpu.owner_pid = None  # simulates being in a forked child
    with pytest.raises(VoicelexError, match=r"forked process.*'spawn'"):
        backend.embed(["warm"])
