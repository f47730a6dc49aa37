"""Find the LISE components on which two voices differ. Writes components.png; needs the extra `plots`."""

from pathlib import Path

from voicelex import LISEDecomposer
from voicelex.lise.comparison import explain_match
from voicelex.lise.plots import plot_weights

clip_paths = sorted((Path(__file__).parent / "clips").glob("*.flac"))
lise = LISEDecomposer.from_pretrained()
explanation = explain_match(lise, clip_paths[0], clip_paths[1])

print(f"similarity {explanation.similarity:.2f}; they differ most on:")
for component in reversed(explanation.components[-3:]):
    name = lise.component_names_[component.number]
    print(f"  {component.number}: {name} ({component.first:.2f} against {component.second:.2f})")

clip_names = [path.name for path in clip_paths]
weights_by_clip = dict(zip(clip_names, lise.transform(clip_paths), strict=True))
plot_weights("components.png", weights_by_clip, lise.component_names_)
