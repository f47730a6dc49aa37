"""Uploading to and loading from a fake Hugging Face Hub on the loopback interface.

huggingface_hub reads its endpoint when it is imported, so the client code runs in a subprocess.
"""

import base64
import hashlib
import json
import shutil
from http.server import BaseHTTPRequestHandler
from typing import ClassVar

import pytest

from tests.support import run_python, serve_http
from voicelex import AttributePredictor, LISEDecomposer
from voicelex.cli.main import main

CLIENT_SCRIPT = """
import json, sys
from huggingface_hub import HfApi
from voicelex import AttributePredictor, LISEDecomposer, VoicelexError
from voicelex.predictor import get_engine

def get_error_message(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except VoicelexError as error:
        return str(error)
    return "no error"

api = HfApi()
load = AttributePredictor.from_pretrained
predictor = load()
results = {}

first_commit = predictor.push_to_hub("org/voices").rpartition("/")[2]
load(head="paper").push_to_hub("org/voices")
results["latest_fingerprint"] = load("org/voices").fingerprint
results["first_fingerprint"] = load("org/voices", revision=first_commit).fingerprint

LISEDecomposer.from_pretrained().push_to_hub("org/lise", private=False)
results["public_error"] = get_error_message(predictor.push_to_hub, "org/lise")

for repo_id, file_name in {"org/bert": "config.json", "org/pickled": "pytorch_model.bin"}.items():
    api.create_repo(repo_id, private=True)
    api.upload_file(path_or_fileobj=b'{"model_type": "bert"}', path_in_repo=file_name, repo_id=repo_id)
results["overwrite_errors"] = {
    repo_id: get_error_message(predictor.push_to_hub, repo_id, private=False)
    for repo_id in ("org/bert", "org/pickled", "org/lise")
}
results["component_names"] = LISEDecomposer.from_pretrained("org/lise").component_names_

api.upload_file(path_or_fileobj=b"User's card", path_in_repo="README.md", repo_id="org/voices")
predictor.push_to_hub("org/voices")
results["card"] = get_engine(load("org/voices")).model_card

for repo_id, directory_name in {"org/bundled": "voicelex", "org/bundled-lise": "voicelex-lise"}.items():
    api.create_repo(repo_id)
    api.upload_folder(repo_id=repo_id, folder_path=f"{sys.argv[1]}/{directory_name}")
exported_decomposer = LISEDecomposer.from_pretrained("org/bundled-lise", predictor=predictor)
results["exported_component_count"] = exported_decomposer.n_components
results["exported_paper_fingerprint"] = load("org/bundled", head="paper").fingerprint

results["missing_error"] = get_error_message(load, "org/none")
print(json.dumps(results))
"""
OFFLINE_SCRIPT = """
from voicelex import AttributePredictor
print(AttributePredictor.from_pretrained("org/bundled").fingerprint)
"""


class FakeHubHandler(BaseHTTPRequestHandler):
    """Implements the Hub endpoints that voicelex uses, with repositories held in memory."""

    commits: ClassVar = {}  # {repo_id: {commit_id: {file_name: content}}}, oldest commit first
    is_private: ClassVar = {}  # {repo_id: bool}

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        repo_id, action, _, _ = self.parse_path()
        if self.path == "/api/repos/create":
            self.create_repository(json.loads(body))
        elif action == "preupload":
            files = [
                {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False}
                for file in json.loads(body)["files"]
            ]
            self.send_content({"files": files})
        elif action == "commit":
            self.create_commit(repo_id, body)
        else:
            self.send_content({})

    def do_GET(self):
        repo_id, action, revision, file_name = self.parse_path()
        commits = self.commits.get(repo_id, {})
        commit_id = next(reversed(commits), None) if revision in ("main", "") else revision
        files = commits.get(commit_id, {})
        etags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        model_info = {"id": repo_id, "sha": commit_id, "siblings": [{"rfilename": name} for name in files]}

        if repo_id in self.commits and not action:
            self.send_content(model_info | {"private": self.is_private[repo_id]})
        elif commit_id not in commits:
            self.send_content({}, 404, {"X-Error-Code": "RevisionNotFound" if commits else "RepoNotFound"})
        elif action == "resolve":
            self.send_content(files[file_name], 200, {"ETag": etags[file_name], "X-Repo-Commit": commit_id})
        elif action == "tree":
            self.send_content(
                [
                    {"type": "file", "path": name, "oid": etags[name], "size": len(content)}
                    for name, content in files.items()
                ]
            )
        else:
            self.send_content(model_info)

    def do_HEAD(self):
        self.do_GET()

    def parse_path(self):
        """Split `[/api/models]/org/name/action/revision/file`. Absent segments are empty strings."""
        path = self.path.partition("?")[0].removeprefix("/api/models")
        segments = path.split("/")[1:] + [""] * 5
        organization, name, action, revision, file_name = segments[:5]
        return f"{organization}/{name}", action, revision, file_name

    def create_repository(self, request):
        repo_id = f"{request['organization']}/{request['name']}"
        status = 409 if repo_id in self.commits else 200
        self.is_private.setdefault(repo_id, request.get("private") or request.get("visibility") == "private")
        self.commits.setdefault(repo_id, {})
        self.send_content({"url": f"http://{self.headers['Host']}/{repo_id}"}, status)

    def create_commit(self, repo_id, body):
        commits = self.commits[repo_id]
        files = dict(next(reversed(commits.values()), {}))
        for line in body.splitlines():
            operation = json.loads(line)
            if operation["key"] == "file":
                files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
        commit_id = hashlib.sha1(body).hexdigest()
        commits[commit_id] = files
        commit_url = f"http://{self.headers['Host']}/{repo_id}/commit/{commit_id}"
        self.send_content({"commitUrl": commit_url, "commitOid": commit_id})

    def send_content(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub_environment(tmp_path_factory):
    """The environment variables that point huggingface_hub at the fake Hub and an empty cache."""
    home_directory = tmp_path_factory.mktemp("hub")
    with serve_http(FakeHubHandler) as endpoint:
        yield {
            "HF_ENDPOINT": endpoint,
            "HF_HOME": str(home_directory),
            "HF_HUB_CACHE": str(home_directory / "cache"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "test",
        }


@pytest.fixture(scope="module")
def client_results(hub_environment, tmp_path_factory):
    export_directory = tmp_path_factory.mktemp("export")
    assert main(["export", str(export_directory)]) == 0
    output = run_python(CLIENT_SCRIPT, export_directory, **hub_environment)
    return json.loads(output.splitlines()[-1])


@pytest.fixture(scope="module")
def paper_fingerprint():
    return AttributePredictor.from_pretrained(head="paper").fingerprint


def test_from_pretrained_loads_latest_commit(client_results, paper_fingerprint):
    assert client_results["latest_fingerprint"] == paper_fingerprint


def test_from_pretrained_loads_requested_revision(client_results, predictor):
    assert client_results["first_fingerprint"] == predictor.fingerprint


def test_from_pretrained_missing_repository_raises(client_results):
    assert "did not load from the Hub" in client_results["missing_error"]


@pytest.mark.usefixtures("client_results")
def test_push_to_hub_is_private_unless_requested():
    assert FakeHubHandler.is_private["org/voices"] is True
    assert FakeHubHandler.is_private["org/lise"] is False


def test_push_to_hub_private_upload_to_public_repository_raises(client_results):
    assert "is public" in client_results["public_error"]


@pytest.mark.parametrize("repo_id", ["org/bert", "org/pickled", "org/lise"])
def test_push_to_hub_over_other_model_raises(client_results, repo_id):
    assert "already holds" in client_results["overwrite_errors"][repo_id]


def test_push_to_hub_preserves_user_card(client_results):
    assert client_results["card"] == "User's card"


def test_decomposer_hub_round_trip_preserves_names(client_results):
    assert client_results["component_names"] == LISEDecomposer.from_pretrained().component_names_


def test_exported_models_load_from_hub(client_results, paper_fingerprint):
    assert client_results["exported_component_count"] == 35
    assert client_results["exported_paper_fingerprint"] == paper_fingerprint


@pytest.mark.usefixtures("client_results")
def test_from_pretrained_loads_from_cache_without_server_or_symlinks(hub_environment, predictor, tmp_path):
    cache_directory = shutil.copytree(hub_environment["HF_HUB_CACHE"], tmp_path / "cache", symlinks=False)
    with serve_http(FakeHubHandler) as stopped_endpoint:
        pass
    environment = hub_environment | {"HF_ENDPOINT": stopped_endpoint, "HF_HUB_CACHE": str(cache_directory)}
    assert run_python(OFFLINE_SCRIPT, **environment).strip() == predictor.fingerprint
