"""Score a clip with an exported model, without torch or voicelex. Prints null if it has too little speech.

python examples/run_onnx.py MODEL.onnx CLIP
"""

import json
import sys

import onnxruntime
import soundfile
import soxr

MIN_SPEECH_SECONDS = 0.4

model_path, clip_path = sys.argv[1:3]
session = onnxruntime.InferenceSession(model_path)
metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}

channels, sample_rate = soundfile.read(clip_path, dtype="float32", always_2d=True)
samples = soxr.resample(channels.mean(axis=1), sample_rate, metadata["sample_rate"])
scores, _, speech_seconds = session.run(None, {"waveforms": samples[None], "lengths": [len(samples)]})

scores_by_word = None
if speech_seconds[0] >= MIN_SPEECH_SECONDS:
    scores_by_word = dict(zip(metadata["words"], scores[0].tolist(), strict=True))
print(json.dumps(scores_by_word))
