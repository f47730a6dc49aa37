"""VoiceNet: found speech, with experts' votes on a few emotions a clip and a model's scores on every scale.

The scores are model-labelled, so they are only training targets. Accuracy is measured against the votes.
"""

import json
from pathlib import Path

from voicelex.datasets.labels import Dataset
from voicelex.datasets.sources import SourceRow, read_source_dataset

# The adjective for each of the corpus's 40 emotions.
VOICENET_EMOTIONS = {
    "Affection": "affectionate",
    "Amusement": "amused",
    "Anger": "angry",
    "Astonishment_Surprise": "surprised",
    "Awe": "awestruck",
    "Bitterness": "bitter",
    "Concentration": "focused",
    "Confusion": "confused",
    "Contemplation": "contemplative",
    "Contempt": "contemptuous",
    "Contentment": "content",
    "Disappointment": "disappointed",
    "Disgust": "disgusted",
    "Distress": "distressed",
    "Doubt": "doubtful",
    "Elation": "elated",
    "Embarrassment": "embarrassed",
    "Emotional_Numbness": "numb",
    "Fatigue_Exhaustion": "tired",
    "Fear": "fearful",
    "Helplessness": "helpless",
    "Hope_Enthusiasm_Optimism": "hopeful",
    "Impatience_and_Irritability": "impatient",
    "Infatuation": "infatuated",
    "Interest": "interested",
    "Intoxication_Altered_States_of_Consciousness": "intoxicated",
    "Jealousy_&_Envy": "jealous",
    "Longing": "longing",
    "Malevolence_Malice": "malicious",
    "Pain": "pained",
    "Pleasure_Ecstasy": "ecstatic",
    "Pride": "proud",
    "Relief": "relieved",
    "Sadness": "sad",
    "Sexual_Lust": "lustful",
    "Shame": "ashamed",
    "Sourness": "sour",
    "Teasing": "teasing",
    "Thankfulness_Gratitude": "grateful",
    "Triumph": "triumphant",
}
# The word for each other scale, and -1 if the score falls as the word applies. The names do not give the
# polarity: each sign is from the scale's correlations with the emotions. The scales for arousal, age, sex,
# pitch and recording quality are omitted, because the head has those axes already.
VOICENET_SCALES = {
    "Valence": ("valence", 1),
    "Submissive_vs._Dominant": ("dominant", 1),
    "Confident_vs._Hesitant": ("confident", -1),
    "Warm_vs._Cold": ("warm-hearted", 1),
    "Serious_vs._Humorous": ("humorous", 1),
    "Soft_vs._Harsh": ("mild-mannered", 1),
    "Monotone_vs._Expressive": ("emotional", 1),
    "Vulnerable_vs._Emotionally_Detached": ("vulnerable", -1),
    "Authenticity": ("authentic", 1),
}
_SIGNED_WORDS = {name: (word, 1) for name, word in VOICENET_EMOTIONS.items()} | VOICENET_SCALES
VOICENET_WORDS = tuple(word for word, _ in _SIGNED_WORDS.values())


def get_vote_label(word: str) -> str:
    """Return the `Label.axis` of the experts' mean vote, where 0 is absent, 1 is weak and 2 is strong."""
    return f"votes.{word}"


def get_model_score_label(word: str) -> str:
    """Return the `Label.axis` of the labeling model's score, which rises as `word` applies."""
    return f"model.{word}"


def read_voicenet(sources_directory: Path) -> Dataset:
    """Read the source "voicenet-yodas". An emotion without votes has no vote label: it is not absent."""
    return read_source_dataset(
        sources_directory, "voicenet-yodas", lambda row: _parse_votes(row) | _read_model_scores(row)
    )


def _parse_votes(row: SourceRow) -> dict[str, float]:
    """Parse a cell such as "Awe=1/0/2;Pain=3/0/0", whose counts are of absent, weak and strong votes."""
    labels = {}
    for item in row["votes"].split(";"):
        emotion, counts = item.split("=")
        absent_count, weak_count, strong_count = map(int, counts.split("/"))
        word = VOICENET_EMOTIONS[emotion.replace("___", "_&_")]
        vote_count = absent_count + weak_count + strong_count
        labels[get_vote_label(word)] = (weak_count + 2 * strong_count) / vote_count
    return labels


def _read_model_scores(row: SourceRow) -> dict[str, float]:
    scores = json.loads(Path(row["model_scores_blob"]).read_bytes())
    return {
        get_model_score_label(word): sign * scores[f"{name}_best"]
        for name, (word, sign) in _SIGNED_WORDS.items()
        if f"{name}_best" in scores
    }
