import socket
import subprocess
import sys

import pytest
import torch

from tests.support import MAN_PATH, WOMAN_PATH
from voicelex import AttributePredictor, VoicelexError
from voicelex.training import train
from voicelex.training.gradient.execution import ScaledOptimizer, create_execution_context


@pytest.mark.parametrize(("mixed_precision", "dtype"), [("no", torch.float32), ("bf16", torch.bfloat16)])
def test_autocast_uses_requested_precision(mixed_precision, dtype):
    with create_execution_context("cpu", mixed_precision).enable_autocast():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype


def test_mixed_precision_defaults_to_launcher_setting(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert create_execution_context("cpu").mixed_precision == "bf16"
    assert create_execution_context("cpu", "no").mixed_precision == "no"


@pytest.mark.parametrize(("mixed_precision", "message"), [("fp16", "needs a GPU"), ("fp8", "is 'fp8'")])
def test_train_unsupported_precision_raises(word_list_table, tmp_path, mixed_precision, message):
    with pytest.raises(VoicelexError, match=message):
        train(word_list_table, tmp_path, mixed_precision=mixed_precision, device="cpu")


@pytest.mark.parametrize(("gradient", "expected"), [(0.25, 0.75), (float("inf"), 1.0)])
def test_scaled_optimizer_applies_only_finite_unscaled_gradients(gradient, expected):
    parameter = torch.nn.Parameter(torch.ones(()))
    optimizer = ScaledOptimizer(torch.optim.SGD([parameter], lr=1), torch.amp.GradScaler("cpu"))
    optimizer.backpropagate_loss(gradient * parameter)
    optimizer.step()
    assert parameter.item() == expected


def test_train_runs_twice_with_different_precisions(word_list_table, tmp_path):
    for mixed_precision in ("bf16", "no"):
        output_directory = tmp_path / mixed_precision
        train(
            word_list_table,
            output_directory,
            objective="closed-set",
            steps=2,
            mixed_precision=mixed_precision,
            device="cpu",
        )
        assert f'"mixed_precision": "{mixed_precision}"' in (output_directory / "README.md").read_text()


def test_train_preserves_existing_accelerator(word_list_table, tmp_path):
    accelerate = pytest.importorskip("accelerate", reason="needs Accelerate, which voicelex does not use")
    accelerator = accelerate.Accelerator(mixed_precision="bf16", gradient_accumulation_steps=4, cpu=True)
    train(word_list_table, tmp_path, objective="closed-set", steps=2, device="cpu")
    assert accelerator.mixed_precision == "bf16"
    assert accelerator.gradient_accumulation_steps == 4


def test_train_runs_in_two_processes(word_list_table, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port}",
    ]
    options = ["--objective", "closed-set", "--steps", "60", "--device", "cpu"]
    command = [*launcher, "-m", "voicelex", "train", word_list_table, "-o", tmp_path, *options]
    subprocess.run(command, check=True, timeout=300)

    assert '"processes": 2' in (tmp_path / "README.md").read_text()
    man, woman = AttributePredictor.from_pretrained(tmp_path).describe_batch([MAN_PATH, WOMAN_PATH])
    assert man.chances["tubalike"] > 0.5 > woman.chances["tubalike"]
