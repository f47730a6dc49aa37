"""Rendering of caption attributes as text, in the styles that prompt-conditioned TTS models expect."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from voicelex.captions.attributes import CaptionAttributes, GradedWord
from voicelex.captions.classes import render_class_sentences
from voicelex.captions.phrasing import (
    add_article,
    format_noun_phrase,
    join_phrases,
    join_sentences,
    join_with_and,
    prefix_phrase,
)
from voicelex.errors import VoicelexError
from voicelex.prompts.query import DEGREE_PREFIXES

CaptionStyle = Literal["plain", "parler", "promptttspp"]


class _ScaleWords(NamedTuple):
    """Synonyms for the negative, zero and positive levels of a scale. The first of each is the default."""

    low: Sequence[str]
    middle: Sequence[str]
    high: Sequence[str]


_SCALE_WORDS = {
    "pitch": _ScaleWords(["low-pitched", "deep", "low"], ["medium-pitched"], ["high-pitched", "high"]),
    "pace": _ScaleWords(["slow"], ["moderate", "medium"], ["fast", "quick", "rapid"]),
    "intonation": _ScaleWords(["monotone", "flat"], [], ["expressive", "animated"]),
    "energy": _ScaleWords(["quiet", "hushed"], [], ["loud"]),
    "noise": _ScaleWords(["clean"], ["of average quality"], ["noisy"]),
    "room": _ScaleWords([], [], ["echoey", "reverberant"]),
}
_LEVEL_PREFIXES = {0: "", 1: "slightly ", 2: "", 3: "very "}  # by absolute level

# The names of dataspeech's bins for levels -3 to 3. Where it has five bins, some cover two levels.
_DATASPEECH_BINS = {
    "pitch": (
        "very low-pitch",
        "low-pitch",
        "slightly low-pitch",
        "moderate pitch",
        "slightly high-pitch",
        "high-pitch",
        "very high-pitch",
    ),
    "pace": (
        "very slowly",
        "slowly",
        "slightly slowly",
        "moderate speed",
        "slightly fast",
        "fast",
        "very fast",
    ),
    "intonation": (
        "very monotone",
        "monotone",
        "monotone",
        "",
        "slightly expressive and animated",
        "expressive and animated",
        "very expressive and animated",
    ),
    # The SI-SDR bins, which dataspeech's current prompts read instead of the SNR bins.
    "noise": (
        "very clear",
        "very clear",
        "almost no noise",
        "",
        "slightly noisy",
        "noisy",
        "very noisy",
    ),
    "room": (
        "very close-sounding",
        "very close-sounding",
        "slightly close-sounding",
        "",
        "slightly distant-sounding",
        "distant-sounding",
        "very distant-sounding",
    ),
}
# By sex, the nouns for a child, a teenager and an adult.
_SPEAKER_NOUNS = {
    "female": ("little girl", "teenage girl", "woman"),
    "male": ("little boy", "teenage boy", "man"),
    None: ("child", "teenager", "speaker"),
}
_DEGRADATION_SENTENCES = {
    "telephone": "It sounds like a phone call.",
    "clipped": "The audio is clipped.",
    "music behind": "There is background music.",
    "dropouts": "The audio has dropouts.",
    "low quality": "The recording is of low quality.",
}


def render_caption(
    attributes: CaptionAttributes,
    style: CaptionStyle = "plain",
    seed: int | None = None,
    *,
    has_multiple_speakers: bool = False,
) -> str:
    """Render `attributes` as one or more sentences.

    Args:
        attributes: What the caption says.
        style: "plain", "parler" or "promptttspp".
        seed: Selects among synonyms and sentence templates. None gives the default wording.
        has_multiple_speakers: If True, the caption says so and describes only the recording.
    """
    validate_style(style)
    rng = None
    if seed is not None:
        rng = random.Random(seed)
        shuffled_words = rng.sample(attributes.rated_words, len(attributes.rated_words))
        attributes = attributes._replace(rated_words=shuffled_words)
    renderer = _RENDERERS[style](attributes, rng)
    if has_multiple_speakers:
        voice_text = renderer.choose_wording("Several people speak.", "More than one person speaks.")
    else:
        voice_text = join_phrases(renderer.render_voice(), render_class_sentences(attributes.classes))
    return join_phrases(voice_text, renderer.render_recording())


def validate_style(style: str) -> None:
    """Raise VoicelexError unless `style` is a `CaptionStyle`."""
    if style not in get_args(CaptionStyle):
        raise VoicelexError(f"style is {style!r}; expected one of {', '.join(get_args(CaptionStyle))}.")


class _CaptionRenderer(ABC):
    """The wording that the styles share.

    Every `choose_wording` call draws from `rng`, so reordering the calls changes the caption of each seed.
    """

    def __init__(self, attributes: CaptionAttributes, rng: random.Random | None) -> None:
        self.attributes = attributes
        self._rng = rng

    @abstractmethod
    def render_voice(self) -> str:
        """Return the sentences about the speaker."""

    @abstractmethod
    def render_recording(self) -> str:
        """Return the sentences about the recording conditions, or ""."""

    def choose_wording(self, *options: str) -> str:
        """Return a random option, or the first if there is no seed."""
        return self._rng.choice(options) if self._rng else options[0]

    def choose_verb(self) -> str:
        return "whisper" if self.attributes.is_whispering else self.choose_wording("speak", "talk")

    def format_speaker(self, adult_noun: str = "") -> str:
        """Return a phrase such as "an older woman". `adult_noun` replaces the default noun for an adult."""
        child_noun, teenager_noun, default_adult_noun = _SPEAKER_NOUNS[self.attributes.sex]
        age_group = self.attributes.age_group
        if age_group == "child":
            return add_article(child_noun)
        if age_group == "teenage":
            return add_article(teenager_noun)
        return add_article(join_phrases(age_group or "", adult_noun or default_adult_noun))

    def format_level(self, scale: str) -> str:
        """Return a phrase such as "slightly fast", or "" if the level is unmeasured or has no word."""
        level = self.attributes.levels.get(scale)
        if level is None:
            return ""
        if level < 0:
            synonyms = _SCALE_WORDS[scale].low
        elif level == 0:
            synonyms = _SCALE_WORDS[scale].middle
        else:
            synonyms = _SCALE_WORDS[scale].high
        if not synonyms:
            return ""
        return _LEVEL_PREFIXES[abs(level)] + self.choose_wording(*synonyms)

    def format_energy(self) -> str:
        """Return the energy level, which is omitted for a whisper."""
        energy = self.format_level("energy")
        return "" if self.attributes.is_whispering else energy

    def format_qualities(self, qualities: Sequence[GradedWord], energy: str = "") -> str:
        """Return a sentence with the emotion, `qualities` and `energy`, or "" if there are none."""
        # Words with "very" come last, so that it does not seem to modify the others.
        by_degree = sorted(qualities, key=lambda quality: quality.degree)
        adjectives = join_with_and([self.attributes.emotion or "", *_format_graded_words(by_degree), energy])
        openings = ["The voice is", "The voice sounds"]
        if "toned" not in adjectives:
            openings.append("The tone is")
        return prefix_phrase(self.choose_wording(*openings), adjectives)

    def get_degradation_sentences(self) -> list[str]:
        return [_DEGRADATION_SENTENCES[name] for name in self.attributes.degradations]


class _PlainRenderer(_CaptionRenderer):
    """Ordinary English, not specific to any TTS model."""

    def render_voice(self) -> str:
        voice = format_noun_phrase(self.format_level("pitch"), "voice")
        pace = prefix_phrase("at", format_noun_phrase(self.format_level("pace"), "pace"))
        intonation = self.format_level("intonation")
        delivery = format_noun_phrase(join_with_and([self.format_energy(), intonation]), "delivery")
        speaker = self.format_speaker()
        verb = self.choose_verb()

        speaks = join_phrases(f"{verb}s", pace)
        with_delivery = prefix_phrase("with", delivery)
        has_traits = prefix_phrase("has", join_with_and([voice, delivery]))
        first_sentence = self.choose_wording(
            join_phrases(speaker, prefix_phrase("with", voice), speaks, with_delivery),
            join_phrases(speaker, speaks, prefix_phrase("in", voice), with_delivery),
            join_phrases(prefix_phrase("In", voice, ","), speaker, speaks, with_delivery),
            join_phrases(prefix_phrase(f"{verb}ing", pace, ","), speaker, has_traits or f"{verb}s"),
        )
        return join_sentences(first_sentence, self.format_qualities(self.attributes.qualities[:4]))

    def render_recording(self) -> str:
        noise = self.format_level("noise").replace("slightly clean", "fairly clean")
        room = self.format_level("room")
        if self.attributes.levels.get("room", 0) <= 1:
            room = ""
        # Beside another degradation, the noise level is mentioned only if the recording is noisy.
        if (room or self.attributes.degradations) and "noisy" not in noise:
            noise = ""
        opening = self.choose_wording("The recording is", "The audio is")
        first_sentence = prefix_phrase(opening, join_with_and([noise, room]))
        return join_sentences(first_sentence, *self.get_degradation_sentences())


class _ParlerRenderer(_CaptionRenderer):
    """The keywords of dataspeech, which generated the training prompts of Parler-TTS."""

    def render_voice(self) -> str:
        sex = self.attributes.sex
        speaker = self.format_speaker(self.choose_wording(f"{sex} speaker", "") if sex else "")
        voice = format_noun_phrase(self._get_bin_name("pitch"), "voice")
        delivery = format_noun_phrase(self._get_bin_name("intonation"), "delivery")
        pace = self._get_bin_name("pace")
        if pace == "moderate speed":
            pace = f"at a {pace}"
        speaks = join_phrases(f"{self.choose_verb()}s", pace)
        energy = self.format_energy()

        first_sentence = self.choose_wording(
            join_phrases(speaker, prefix_phrase("with", voice), speaks, prefix_phrase("with", delivery)),
            join_phrases(speaker, speaks, prefix_phrase("with", join_with_and([voice, delivery]))),
            join_phrases(prefix_phrase("With", delivery, ","), speaker, speaks, prefix_phrase("in", voice)),
        )
        # Parler-TTS interprets "clear" and "muffled" as descriptions of the recording.
        qualities = [item for item in self.attributes.qualities if item.word not in ("clear", "muffled")]
        return join_sentences(first_sentence, self.format_qualities(qualities[:2], energy))

    def render_recording(self) -> str:
        noise = self._get_bin_name("noise")
        room = self._get_bin_name("room")
        if self.attributes.degradations and "noisy" not in noise:
            noise = ""
        if noise:
            noise = f"has {noise}" if noise == "almost no noise" else f"is {noise}"
        sentences = [prefix_phrase("The recording", join_with_and([noise, prefix_phrase("is", room)]))]
        if noise and room:
            sentences.append(f"The recording {noise}, and the voice is {room}")
            sentences.append(f"The voice is {room} and the audio {noise}")
        return join_sentences(self.choose_wording(*sentences), *self.get_degradation_sentences())

    def _get_bin_name(self, scale: str) -> str:
        level = self.attributes.levels.get(scale)
        return "" if level is None else _DATASPEECH_BINS[scale][level + 3]


class _PromptTTSRenderer(_CaptionRenderer):
    """The prompts of PromptTTS++: three levels of pitch, speed and volume, and nothing on the recording."""

    def render_voice(self) -> str:
        attributes = self.attributes
        speaker = self.format_speaker()
        pitch = self._format_trait("pitch", "low", "high", ["pitch"])
        pace = self._format_trait("pace", "slow", "fast", ["speaking speed", "speed", "talking speed"])
        energy = self._format_trait("energy", "low", "high", ["volume", "energy"])
        opening = self.choose_wording(f"{speaker} speaks", f"ask {speaker} to speak", f"let {speaker} talk")
        style_sentence = join_phrases(opening, prefix_phrase("with", join_with_and([pitch, pace, energy])))

        identity_words = _format_graded_words(attributes.rated_words)
        if attributes.sex and attributes.age_group != "child":
            identity_words.insert(0, "feminine" if attributes.sex == "female" else "masculine")
        identity_opening = self.choose_wording(
            "The speaker identity can be described as", "The voice characteristics can be described as"
        )
        return join_sentences(
            style_sentence,
            prefix_phrase("The speaker sounds", attributes.emotion or ""),
            prefix_phrase(identity_opening, ", ".join(identity_words)),
        )

    def render_recording(self) -> str:
        return ""

    def _format_trait(self, scale: str, low_word: str, high_word: str, nouns: Sequence[str]) -> str:
        """Return a phrase such as "normal pitch", or "" if the scale was not measured."""
        level = self.attributes.levels.get(scale)
        if level is None:
            return ""
        if level <= -2:
            adjective = low_word
        elif level >= 2:
            adjective = high_word
        else:
            adjective = "normal"
        return f"{adjective} {self.choose_wording(*nouns)}"


_RENDERERS: dict[str, type[_CaptionRenderer]] = {
    "plain": _PlainRenderer,
    "parler": _ParlerRenderer,
    "promptttspp": _PromptTTSRenderer,
}


def _format_graded_words(graded_words: Sequence[GradedWord]) -> list[str]:
    return [DEGREE_PREFIXES[degree] + word for word, degree in graded_words]
