"""Tests of annotation in worker processes: local workers, Ray, and other libraries' workers."""

import shutil
import subprocess
import sys
import time

import joblib
import psutil
import pytest
import torch

from tests.corpus.preparation.support import list_clip_files
from tests.corpus.support import read_vectors, write_mixed_manifest
from tests.support import MAN_PATH, WOMAN_PATH
from voicelex.corpus import annotate, prepare
from voicelex.corpus.annotation.executors import compute_gpu_fraction
from voicelex.corpus.annotation.formats import read_rows

# A stub annotator, so that the workers do not have to import torch.
STUB_MODULE = """
import os
from dataclasses import dataclass, replace
from types import SimpleNamespace

from voicelex import VoicelexError
from voicelex.corpus.annotation.executors import execute_tasks

@dataclass
class StubEngine:
    requested_device: object = None

    def copy_for_device(self, device):
        return replace(self, requested_device=device)

@dataclass
class StubAnnotator:
    engine: StubEngine

    def annotate_clips(self, tasks):
        if any(task.entry.clip.name == "fatal" for task in tasks):
            os._exit(1)
        return [(self.engine.requested_device, bool(os.environ.get("CUDA_VISIBLE_DEVICES")))]

def print_result(clip_name, device=None, **options):
    clip = SimpleNamespace(name=clip_name, audio=clip_name)
    task = SimpleNamespace(entry=SimpleNamespace(clip=clip, columns={}))
    try:
        print("result:", *execute_tasks(StubAnnotator(StubEngine(device)), iter([task]), 1, **options))
    except VoicelexError as error:
        print("result:", error)
"""


def run_with_stubs(code, directory, command_prefix=()):
    """Run `code` in a new interpreter, and return the output of each `print_result` call."""
    (directory / "stubs.py").write_text(STUB_MODULE)
    command = [*command_prefix, sys.executable, "-c", f"from stubs import print_result\n{code}"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300, check=False)
    assert process.returncode == 0, process.stderr[-3_000:]
    lines = process.stdout.splitlines()
    return [line.removeprefix("result: ") for line in lines if line.startswith("result: ")]


def wait_for_output(process, path):
    """Wait until `path` is non-empty or `process` exits."""
    while process.poll() is None and not (path.exists() and path.stat().st_size):
        time.sleep(0.01)


@pytest.fixture(scope="module")
def ray_command_prefix():
    """A command prefix that runs a program in a network namespace with only the loopback interface.

    Ray queries cloud metadata addresses at startup, so every test that starts Ray must use this prefix.
    """
    pytest.importorskip("ray.data", reason="requires Ray")
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("needs a network namespace (unshare and ip)")
    return prefix


@pytest.fixture(scope="module")
def ray_stub_results(ray_command_prefix, tmp_path_factory):
    """The results of three runs on one Ray cluster that declares a GPU."""
    code = """
import os, ray
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
ray.init(address="local", num_cpus=2, num_gpus=1, include_dashboard=False,
         object_store_memory=2**27, _node_ip_address="127.0.0.1")
print_result("a", worker_count=1, use_ray=True)
print_result("a", "cpu", worker_count=1, use_ray=True)
print_result("fatal", worker_count=1, use_ray=True)
"""
    results = run_with_stubs(code, tmp_path_factory.mktemp("ray"), ray_command_prefix)
    return dict(zip(("default_device", "cpu", "worker_crash"), results, strict=True))


@pytest.fixture(scope="module")
def ray_output_directory(ray_command_prefix, corpus_directory, tmp_path_factory):
    """A directory with the outputs of `annotate` and `prepare`, run on one Ray cluster."""
    code = """
import sys, ray
from voicelex.corpus import annotate, prepare
ray.init(address="local", num_cpus=2, include_dashboard=False,
         object_store_memory=2**27, _node_ip_address="127.0.0.1")
corpus, recording, directory = sys.argv[1:]
annotate(corpus, f"{directory}/ray.jsonl", jobs=2, ray=True)
prepare(recording, f"{directory}/dataset", transcripts=False, ray=True)
"""
    directory = tmp_path_factory.mktemp("ray_outputs")
    command = [*ray_command_prefix, sys.executable, "-c", code, corpus_directory, MAN_PATH, directory]
    subprocess.run(command, check=True, timeout=600)
    return directory


@pytest.fixture(scope="module")
def expected_calm_scores(predictor):
    return [predictor.describe(path).scores["calm"] for path in (MAN_PATH, WOMAN_PATH)]


@pytest.mark.parametrize(
    ("gpu_count", "worker_count", "expected"), [(0, 4, 0), (8, 4, 1), (4, 4, 1), (4, 5, 0.5), (1, 6, 0.1666)]
)
def test_compute_gpu_fraction_fits_all_workers(gpu_count, worker_count, expected):
    assert compute_gpu_fraction(gpu_count, worker_count) == expected


def test_local_worker_crash_error_mentions_clip(tmp_path):
    (message,) = run_with_stubs("print_result('fatal', worker_count=2, use_ray=False)", tmp_path)
    assert message.startswith("a worker died at fatal")


def test_local_workers_resume_killed_run_in_order(predictor, tmp_path):
    manifest = tmp_path / "in.csv"
    manifest.write_text("audio,n\n" + "".join(f"{MAN_PATH},{index}\n" for index in range(500)))
    output = tmp_path / "out.csv"
    process = subprocess.Popen([sys.executable, "-m", "voicelex", "annotate", manifest, "-o", output])
    wait_for_output(process, tmp_path / "out.csv.partial")
    process.kill()
    process.wait()

    summary = annotate(manifest, output, predictor=predictor, jobs=2)
    assert 0 < summary.resumed < 500
    assert [int(row["n"]) for row in read_rows(output)] == list(range(500))


def test_local_workers_exit_when_parent_is_killed(tmp_path):
    manifest = tmp_path / "in.csv"
    manifest.write_text("audio\n" + f"{MAN_PATH}\n" * 3_000)
    output = tmp_path / "out.jsonl"
    process = psutil.Popen(
        [sys.executable, "-m", "voicelex", "annotate", manifest, "-o", output, "--jobs", "2"]
    )
    wait_for_output(process, tmp_path / "out.jsonl.partial")
    workers = [child for child in process.children() if "LokyProcess" in " ".join(child.cmdline())]
    process.kill()
    process.wait()

    _, remaining_workers = psutil.wait_procs(workers, timeout=10)
    assert len(workers) == 2
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in remaining_workers)


def test_local_workers_use_each_runs_vocabulary_under_threading_backend(predictor, tmp_path):
    manifest = write_mixed_manifest(tmp_path)
    for word in ("deep", "calm"):
        with joblib.parallel_config(backend="threading"):
            summary = annotate(manifest, tmp_path / f"{word}.jsonl", [word], predictor=predictor, jobs=2)
        assert list(next(read_rows(summary.output))["scores"]) == [word]


def test_ray_worker_reserves_gpu_by_default(ray_stub_results):
    assert ray_stub_results["default_device"] == "[(None, True)]"


def test_ray_worker_reserves_no_gpu_for_cpu_device(ray_stub_results):
    assert ray_stub_results["cpu"] == "[('cpu', False)]"


def test_ray_worker_crash_error_mentions_clip(ray_stub_results):
    assert ray_stub_results["worker_crash"].startswith("a worker died at fatal")


def test_ray_workers_match_single_process(ray_output_directory, corpus_annotations):
    actual = read_vectors(ray_output_directory / "ray.jsonl")
    assert actual == pytest.approx(read_vectors(corpus_annotations), abs=1e-4)


def test_ray_worker_prepares_same_clips_as_single_process(ray_output_directory, predictor, tmp_path):
    prepare(MAN_PATH, tmp_path, transcripts=False, predictor=predictor)
    assert list_clip_files(ray_output_directory / "dataset") == list_clip_files(tmp_path) != []


def test_predictor_works_in_datasets_map_workers(predictor, expected_calm_scores):
    import datasets

    dataset = datasets.Dataset.from_dict({"audio": [{"path": MAN_PATH}, {"path": WOMAN_PATH}]})
    scored = dataset.map(lambda row: {"calm": predictor.describe(row).scores["calm"]}, num_proc=2)
    assert list(scored["calm"]) == pytest.approx(expected_calm_scores, abs=1e-4)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_predictor_works_in_data_loader_workers(predictor, expected_calm_scores, start_method):
    loader = torch.utils.data.DataLoader(
        [MAN_PATH, WOMAN_PATH],
        num_workers=2,
        collate_fn=predictor.describe_batch,
        multiprocessing_context=start_method,
        timeout=120,
    )
    assert [batch[0].scores["calm"] for batch in loader] == pytest.approx(expected_calm_scores, abs=1e-4)
