"""Score Japanese words by using a multilingual text model."""

from pathlib import Path

from voicelex import AttributePredictor

TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WORDS = ["男らしい", "女性らしい", "かわいい", "かすれた", "落ち着いた", "元気な"]

predictor = AttributePredictor.from_pretrained(text_backend=TEXT_MODEL)
for clip_path in sorted((Path(__file__).parent / "clips").glob("*.flac")):
    print(clip_path.name)
    print(predictor.describe(clip_path, WORDS), end="\n\n")
for word in WORDS:
    print(predictor.explain(word))
