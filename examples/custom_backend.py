"""Use a custom text backend, which needs only a `name` and an `embed` method."""

from pathlib import Path

from sklearn.feature_extraction.text import HashingVectorizer

from voicelex import AttributePredictor

CLIP_PATH = Path(__file__).parent / "clips" / "man.flac"


class SpellingBackend:
    """Embeds character n-grams, which is enough to map a misspelled word to the intended one."""

    name = "spelling-1"

    def embed(self, texts):
        vectorizer = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), n_features=2_048)
        return vectorizer.transform(texts).toarray()


predictor = AttributePredictor.from_pretrained(text_backend=SpellingBackend())
description = predictor.describe(CLIP_PATH, ["gravelly", "gravelley", "squeaky", "squeakey"])
print(description.chart(details=True))
