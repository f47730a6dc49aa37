"""Select one of Kokoro's 54 voices with a phrase, and then modify it with a word.

python examples/steer_kokoro.py [--voices DIRECTORY] [--pick PHRASE] [--change WORD]
"""

import argparse
from pathlib import Path

import soundfile
from kokoro_synthesizer import Kokoro, load_voices

from voicelex import AttributePredictor
from voicelex.corpus import VoiceIndex
from voicelex.tts import VoiceSteerer

TEXT = "The old lighthouse keeper walked down to the harbour every morning before the boats came in."

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--voices", type=Path, help="a directory of voice packs (default: from the Hub)")
parser.add_argument("--pick", default="a calm, soft woman")
parser.add_argument("--change", default="deeper", help="such as deeper, faster or bright-toned")
options = parser.parse_args()

voices = load_voices(options.voices)
kokoro = Kokoro()
predictor = AttributePredictor.from_pretrained()
descriptions = {}
for name, voice in voices.items():
    descriptions[name] = predictor.describe(kokoro.synthesize(TEXT, voice))
    print(f"{name:14} {descriptions[name].to_prompt()}")

(best_hit,) = VoiceIndex.of(predictor, descriptions).search(options.pick, top=1)
original_voice = voices[best_hit.speaker]
steerer = VoiceSteerer(predictor).fit(list(voices.values()), list(descriptions.values()))
steered_voice = steerer.steer(original_voice, options.change)

for label, voice in {"before": original_voice, "after": steered_voice}.items():
    output_path = f"{best_hit.speaker}-{label}.wav"
    samples, sample_rate = kokoro.synthesize(TEXT, voice)
    soundfile.write(output_path, samples, sample_rate)
    print(f"\n{output_path}")
    print(predictor.describe(output_path, [options.change], reference="all"))
