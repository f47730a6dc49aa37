"""Design new Kokoro voices from a prompt, and write each as a WAV file and a voice pack.

python examples/design_voices.py PROMPT [-o DIRECTORY] [--voices DIRECTORY] [--text TEXT] [--count N]

The first run renders Kokoro's 54 voices to fit a steerer, which later runs load from the output directory.
"""

import argparse
import functools
import itertools
from pathlib import Path

import soundfile
from kokoro_synthesizer import Kokoro, load_voices

from voicelex.tts import VoiceSteerer

DEFAULT_TEXT = "She asked if the train would leave before noon."

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("prompt", help='such as "an elderly man, deep and raspy"')
parser.add_argument("-o", "--output-directory", type=Path, default=Path("designed-voices"))
parser.add_argument("--voices", type=Path, help="a directory of voice packs (default: from the Hub)")
parser.add_argument("--text", default=DEFAULT_TEXT, help="what the new voices say")
parser.add_argument("--count", type=int, default=4)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

kokoro = Kokoro()
steerer_directory = options.output_directory / "steerer"
if steerer_directory.exists():
    steerer = VoiceSteerer.from_pretrained(steerer_directory)
else:
    voices = list(load_voices(options.voices).values())
    print(f"Rendering {len(voices)} voices to fit the steerer.")
    steerer = VoiceSteerer().fit(voices, [kokoro.synthesize(DEFAULT_TEXT, voice) for voice in voices])
    steerer.save_pretrained(steerer_directory)

synthesize = functools.partial(kokoro.synthesize, options.text)
candidates = steerer.design(options.prompt, options.count, options.seed, synthesize)

# The numbers continue after those of earlier runs, so that no voice is overwritten.
paths = (options.output_directory / f"voice-{number}.wav" for number in itertools.count(1))
unused_paths = (path for path in paths if not path.exists() and not path.with_suffix(".bin").exists())
for candidate, path in zip(candidates, unused_paths, strict=False):
    soundfile.write(path, *candidate.audio)
    candidate.speaker_vector.tofile(path.with_suffix(".bin"))
    print(f"\n{path}\n{candidate}")
