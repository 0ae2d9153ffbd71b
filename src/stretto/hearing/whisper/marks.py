"""Whisper's control tokens, and the prompts that they make."""

from stretto.core.constraints import Dictation
from stretto.engine.model import Model
from stretto.hearing.languages import code_of

_ENGLISH_ONLY_SIZE = 51864  # such a vocabulary has the languages' tokens, untrained
_LONGEST_TOKEN = 32  # characters, generously


class Marks:
    def __init__(self, model: Model) -> None:
        self._model, control = model, model.tokenizer.control_tokens

        def mark(*names: str) -> int:
            for name in names:
                if (token := control.get(f"<|{name}|>")) is not None:
                    return token
            raise model.file.corrupt(f"its vocabulary lacks <|{names[0]}|>")

        self.end, self.start = mark("endoftext"), mark("startoftranscript")
        self.no_speech, self._previous = mark("nospeech", "nocaptions"), mark("startofprev")
        self._translate, self._transcribe = mark("translate"), mark("transcribe")
        self._untimed = mark("notimestamps")
        self.first_time = self._untimed + 1
        self.is_multilingual = len(model.tokenizer) != _ENGLISH_ONLY_SIZE
        between = {text[2:-2]: id_ for text, id_ in control.items() if id_ < self._translate}
        self.languages = {code: id_ for code, id_ in between.items() if id_ > self.start}

    def language(self, given: str) -> str:
        """Its code, which is empty if it is to be detected."""
        if self.is_multilingual:
            return code_of(given, self.languages)
        return code_of(given, ["en"]) or "en"

    def context(self, prompt: str, room: int) -> list[int]:
        """As much of the prompt's end as fits."""
        if not (text := prompt.strip()[-room * _LONGEST_TOKEN :]):
            return []
        text = text.encode(errors="replace").decode()
        tokens = self._model.tokenizer.encode(f" {text}", parse_control=False)
        return [self._previous, *[token for token in tokens if token < self.end][1 - room :]]

    def opening(self, language: str, *, translates: bool, is_timed: bool) -> list[int]:
        tokens = [self.start]
        if self.is_multilingual:
            tokens += self.languages[language], self._translate if translates else self._transcribe
        return tokens if is_timed else [*tokens, self._untimed]

    def rules(self, *, is_timed: bool) -> Dictation:
        def listed(key: str) -> tuple[int, ...]:
            tokens = self._model.file.get_list(f"whisper.{key}", int, [])
            return tuple(token for token in tokens if 0 <= token <= self.end)

        suppressed = listed("suppress_tokens"), listed("begin_suppress_tokens")
        return Dictation(self.end, self.first_time, is_timed, *suppressed)
