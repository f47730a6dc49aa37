"""The license and the credits in the bundled models' cards."""

from voicelex.training.model_card import CREDITS_HEADING

LICENSE = "apache-2.0"
CREDITS = f"""{CREDITS_HEADING}

- Words: LibriTTS-P, Kawamura et al. 2024, by its three annotators (CC BY 4.0).
- Read speech: LibriSpeech, Panayotov et al. 2015 (CC BY 4.0); LibriTTS-R, Koizumi et al. 2023 (CC BY 4.0),
  in excerpts chosen by the ScriptReader project; Mozilla Common Voice's contributors (CC0); speechocean762,
  Zhang et al. 2021 (free for commercial and non-commercial use).
- Phone recordings: Coswara, Sharma et al. 2020 (CC BY 4.0; a 2020 version of its repository is under MIT,
  copyright LEAP Lab).
- Calls: HarperValleyBank, Wu et al. 2020 (CC BY 4.0; a 2020 version of its repository is under Apache-2.0,
  copyright Gridspace Inc.).
- Emotion: contains information from CREMA-D, Cao et al. 2014, and its listeners' votes, made available under
  the Open Database License (ODbL) 1.0, with its contents under the Database Contents License (DbCL) 1.0.
- Emotion in found speech: VoiceNet, Schuhmann et al. 2026. Its experts' votes and its model-labelled scores
  are from LAION's emolia-bench (MIT, copyright 2026 LAION e.V.), and its audio is from Emilia-YODAS, He et
  al. 2025 (CC BY 4.0).
- Voice quality: the Perceptual Voice Qualities Database, Walden 2020, by its clinicians (CC BY 4.0).
- For testing only: the Berlin EMO-DB, Burkhardt et al. 2005 (CC0); the Speech Accent Archive,
  Weinberger 2015.
- Noise: Falcet and felix.blume (CC0); stephan, ezwa and Lisa Redfern (public domain); gezortenplotz (CC BY).
- Music: US Army Strings (public domain); Kevin MacLeod (CC BY 3.0).
- Rooms: OpenAIR, University of York (CC BY 4.0), and others simulated with pyroomacoustics.
- Other sounds: ESC-10, Piczak 2015 (CC BY 3.0).
- Teachers of the compact encoder: whisper-small, Resemblyzer, wav2vec2-base-960h, Praat, Silero VAD (MIT),
  and Distill-MOS, Stahl and Gamper 2025 (MIT). None of their weights or code is included.
"""
LARGE_MODEL_CREDITS = f"""{CREDITS}\
- Backbone: the encoder of whisper-small, Radford et al. 2022. It is downloaded from its own repository on the
  Hugging Face Hub, under the license stated there.
"""
