"""Restoration of the tensors that the stored version 2 checkpoints omit. See README.md."""

import json
import shutil
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from voicelex.runtime.serialization import get_bundled_model_directory

V1_DIRECTORY = Path(__file__).parent / "v1"
V2_DIRECTORY = Path(__file__).parent / "v2"
V2_ENCODER_FINGERPRINT = "d40f4f91df5b5e0b"


def restore_v2_checkpoint(name, output_directory):
    """Write the complete checkpoint `name` into `output_directory` and return its path."""
    directory = shutil.copytree(V2_DIRECTORY / name, output_directory / name)
    weights_path = directory / "model.safetensors"
    with safe_open(weights_path, "numpy") as weights_file:
        metadata = weights_file.metadata()

    bundled_directory = get_bundled_model_directory("default", V2_ENCODER_FINGERPRINT)
    bundled_tensors = load_file(bundled_directory / "model.safetensors")
    tensors = {key: tensor for key, tensor in bundled_tensors.items() if key.startswith("encoder.")}
    tensors |= load_file(V2_DIRECTORY / "default" / "model.safetensors")
    tensors |= load_file(weights_path)

    tensor_names = json.loads(metadata["config"])["tensors"]
    save_file({key: tensors[key] for key in tensor_names}, weights_path, metadata)
    return directory
