"""Builders of manifests for the tests of the readers."""

import io
import json
import tarfile

from voicelex.manifests.reader import read_corpus


def create_empty_files(directory, relative_paths):
    for relative_path in relative_paths:
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def read_manifest_text(directory, text, file_name="m.csv", **options):
    """Write `text` to a manifest and return its entries."""
    (directory / file_name).write_text(text, "utf-8")
    return list(read_corpus(directory / file_name, **options))


def write_json_lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def write_tar(path, content_by_name, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in content_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path
