from importlib.util import find_spec

import numpy as np
import pytest
import torch

from voicelex.audio.constants import FRAME_RATE, HOP_LENGTH, SAMPLE_RATE
from voicelex.training.distillation.teachers import SpeechActivityTeacher

# `importorskip` would import silero_vad, which changes torch's thread count.
pytestmark = pytest.mark.skipif(
    not (find_spec("silero_vad") and find_spec("onnxruntime")), reason="needs silero-vad and onnxruntime"
)


def test_speech_activity_teacher_preserves_thread_count():
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        SpeechActivityTeacher()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(original_thread_count)


def test_speech_activity_teacher_separates_noise_from_speech(man_samples):
    noise = np.random.default_rng(0).standard_normal(SAMPLE_RATE, np.float32) * man_samples.std()
    samples = np.concatenate([noise, man_samples])
    probabilities = SpeechActivityTeacher()(samples)
    assert len(probabilities) == len(samples) // HOP_LENGTH
    assert probabilities[:FRAME_RATE].max() < 0.5 < probabilities[FRAME_RATE:].median()
