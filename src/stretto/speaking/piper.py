"""Piper's voices: the makers' package finds the phonemes, and ONNX Runtime makes the sound."""

import json
import os
import time
from collections.abc import Generator
from pathlib import Path

import numpy as np

from stretto.core.errors import ModelError, UnsupportedError, first_line
from stretto.core.folders import cache_folder
from stretto.core.stop import Stop
from stretto.speaking.phrases import phrase_length, sentences
from stretto.speaking.voice import Script, Spoken, pause

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
try:
    import onnxruntime  # type: ignore[import-untyped]
    import piper
except ModuleNotFoundError:
    from stretto.core.extras import needs_extra

    raise UnsupportedError(needs_extra("a Piper voice", "speech")) from None

# A phrase is made all at once, so it is only as long as there is time for: at first this much,
_FIRST_SECONDS = 0.25
_SHARE_OF_LEAD = 0.5  # and then also a share of the time that the sound so far takes to play.
_LEAST_PHONEMES, _MOST_PHONEMES = 24, 400
_TRIAL = "This sentence shows how fast the voice is."
_ONLY_FATAL = 4  # a run that is cancelled would be logged as an error


class PiperVoice:
    def __init__(self, path: Path, threads: int) -> None:
        self.name, self.path = path.stem, path
        config = _read_config(path)
        self.rate, self.speakers = config.sample_rate, config.speaker_id_map
        self._seconds_per_phoneme = 0.0
        try:
            self._piper = piper.PiperVoice(
                _session(path, threads), config, download_dir=cache_folder()
            )
            for _ in range(2):  # the first run is the slower
                self._seconds_per_phoneme = 0.0
                for phonemes in self._phonemes(_TRIAL):
                    self._sound(phonemes, None, Stop())
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise ModelError(f"{path} cannot be run as a voice: {first_line(error)}") from None

    def speak(self, script: Script, stop: Stop) -> Generator[Spoken, None, None]:
        seconds, has_begun = _FIRST_SECONDS, False
        for phonemes in self._phonemes(script.text):
            if has_begun:
                yield pause(self.rate)
            while phonemes:
                affordable = int(seconds / max(self._seconds_per_phoneme, 1e-9))
                most = min(max(affordable, _LEAST_PHONEMES), _MOST_PHONEMES)
                length = phrase_length(phonemes, most)
                yield (spoken := self._sound(phonemes[:length], script.speaker, stop))
                seconds += _SHARE_OF_LEAD * len(spoken.samples) / self.rate
                phonemes, has_begun = phonemes[length:], True

    def _phonemes(self, text: str) -> Generator[list[str], None, None]:
        """Of each sentence. Piper would take what stands in double brackets for phonemes."""
        known = self._piper.config.phoneme_id_map
        for sentence in sentences(text):
            for phonemes in self._piper.phonemize(sentence.replace("[[", "[ [ ")):
                if any(map(str.isalpha, "".join(phonemes))):
                    yield [phoneme for phoneme in phonemes if phoneme in known]

    def _sound(self, phonemes: list[str], speaker: int | None, stop: Stop) -> Spoken:
        config, ids = self._piper.config, self._piper.phonemes_to_ids(phonemes)
        scales = config.noise_scale, config.length_scale, config.noise_w_scale
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }
        if config.num_speakers > 1:
            chosen = config.default_speaker_id if speaker is None else speaker
            inputs["sid"] = np.array([chosen], np.int64)
        run, start = onnxruntime.RunOptions(), time.perf_counter()
        with stop.waking(lambda: setattr(run, "terminate", True)):
            samples = self._piper.session.run(None, inputs, run)[0].ravel()
        self._note_pace(time.perf_counter() - start, len(phonemes))
        return Spoken(samples, len(phonemes), len(samples) // config.hop_length)

    def _note_pace(self, seconds: float, phonemes: int) -> None:
        pace = seconds / max(phonemes, _LEAST_PHONEMES)  # a run has a fixed cost too
        self._seconds_per_phoneme = (pace + (self._seconds_per_phoneme or pace)) / 2


def _read_config(voice: Path) -> piper.PiperConfig:
    path = voice.with_name(f"{voice.name}.json")
    for needed in voice, path:
        if not needed.is_file():
            raise ModelError(f"{needed} does not exist; a voice is {voice.name} and {path.name}")
    try:
        config = piper.PiperConfig.from_dict(json.loads(path.read_bytes()))
        if config.sample_rate not in range(1000, 192_001) or config.hop_length < 1:
            raise ValueError("the sample rate or the hop length is wrong")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(
            f"{path} does not describe a Piper voice ({first_line(error)}); download it again"
        ) from None
    return config


def _session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _ONLY_FATAL
    # Between runs, its threads would spin on the cores that the engine needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
