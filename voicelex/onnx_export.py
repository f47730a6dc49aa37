"""Export of a model and a fixed vocabulary as a single ONNX file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from voicelex.atomic_io import OutputType
from voicelex.checkpoint.format import Location
from voicelex.errors import VocabularyError, VoicelexError
from voicelex.scoring.directions import UNSUPPORTED
from voicelex.scoring.scorer import Vocabulary
from voicelex.voice_module import ScoringModule, VoiceModule


def _is_exported_model(path: Path) -> bool:
    """Return whether `path` is an ONNX model with the metadata that every version of `export_onnx` writes."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, load_external_data=False)
    except DecodeError:
        return False
    return {"words", "axes", "sample_rate"} <= {entry.key for entry in model.metadata_props}


_ONNX_OUTPUT = OutputType("an ONNX model", (".onnx",), _is_exported_model)


def export_onnx(module: VoiceModule, vocabulary: Vocabulary, path: Location) -> Path:
    """Write an ONNX model that scores `vocabulary`, and return its path.

    The model's inputs are `waveforms` (batch, samples) and `lengths` (batch,). Its outputs are `scores`
    (batch, words), `vectors` (batch, axes) and `speech_seconds` (batch,). The file's metadata contains
    `words`, `scales` ("rank" or "probability" for each word), `axes` and `sample_rate`, each encoded as JSON.
    """
    if module.backbone is not None:
        raise VoicelexError(
            "the large model cannot be exported to ONNX, because its backbone is not stored with it. "
            "Export the base model, or use as_module() for the large one."
        )
    try:
        import onnx
        import onnxscript  # noqa: F401  # required by torch's exporter
    except ImportError as error:
        raise VoicelexError("exporting to ONNX needs: pip install 'voicelex[onnx]'") from error
    path = Path(path)
    _ONNX_OUTPUT.validate_path(path)
    # An unsupported word always scores 0.5, and the ONNX file cannot mark that score as meaningless.
    unsupported_words = vocabulary.words[np.array(vocabulary.sources) == UNSUPPORTED].tolist()
    if unsupported_words:
        raise VocabularyError(
            f"the vocabulary contains {unsupported_words[0]!r}, which this model cannot score. Remove it."
        )

    example_waveforms = torch.zeros(3, 3 * module.sample_rate + 1)
    example_lengths = torch.ones(3, dtype=torch.long)
    program = torch.onnx.export(
        ScoringModule(module, vocabulary.table).cpu().eval(),
        (example_waveforms, example_lengths),
        input_names=["waveforms", "lengths"],
        output_names=["scores", "vectors", "speech_seconds"],
        dynamic_shapes=({0: "batch", 1: "samples"}, {0: torch.export.Dim.DYNAMIC}),
        custom_translation_table={torch.ops.aten._fft_r2c.default: _translate_rfft_to_matmul},
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, which contain local file paths
    metadata = {
        "words": json.dumps(vocabulary.words.tolist()),
        "scales": json.dumps(vocabulary.scales),
        "axes": json.dumps(module.axes),
        "sample_rate": json.dumps(module.sample_rate),
    }
    onnx.helper.set_model_props(model, metadata)
    with _ONNX_OUTPUT.write_file(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
    return path


def _translate_rfft_to_matmul(frames: Any, dim: list[int], normalization: int, onesided: bool) -> Any:
    """Export the real FFT of (batch, frames, samples) `frames` as a product with the DFT matrix.

    ONNX Runtime's DFT operator is slow for sizes that are not powers of two. The signature is that of
    `aten::_fft_r2c`, and the result has shape (batch, frames, bins, 2), with real and imaginary parts last.
    """
    from onnxscript import ir, opset18

    dft_matrix = np.fft.rfft(np.eye(frames.shape[-1])).astype(np.complex64)
    bin_count = dft_matrix.shape[1]
    interleaved = opset18.MatMul(frames, opset18.Constant(value=ir.tensor(dft_matrix.view(np.float32))))
    return opset18.Reshape(interleaved, opset18.Constant(value_ints=[0, 0, bin_count, 2]))
