"""Plot the scores of two voices on ten words. Writes two-voices.png; needs the extra `plots`.

python examples/two_voices.py
"""

from pathlib import Path

from matplotlib.figure import Figure

from voicelex import AttributePredictor

WORDS = ["deep", "mature", "gravelly", "monotone", "warm", "nasal", "breathy", "talks fast", "young", "sweet"]

clip_paths = sorted((Path(__file__).parent / "clips").glob("*.flac"))
first, second = AttributePredictor.from_pretrained().describe_batch(clip_paths, WORDS)
differences = first.compare(second)  # ordered by magnitude
print(f"They differ most on {next(iter(differences))}.")

words = sorted(differences, key=differences.get, reverse=True)
first_scores = [first.scores[word] for word in words]
second_scores = [second.scores[word] for word in words]
tick_labels = []
for word in words:
    reliability_kind = "r" if first.measured_against[word] else "est."
    tick_labels.append(f"{word}\n{reliability_kind} {first.reliability[word]:.2f}")

figure = Figure((8.4, 2.3), dpi=100, layout="constrained")
axes = figure.subplots()
axes.axhline(0.5, color="0.75", linewidth=1, linestyle="--")
axes.vlines(tick_labels, first_scores, second_scores, color="0.8", linewidth=3)
axes.plot(tick_labels, first_scores, "s", markersize=9, label=f"{clip_paths[0].name} (synthesized)")
axes.plot(tick_labels, second_scores, "o", markersize=9, label=f"{clip_paths[1].name} (synthesized)")
axes.set(ylim=(0, 1), yticks=[0, 0.5, 1], yticklabels=["0", "typical", "1"], ylabel="score")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig("two-voices.png")
