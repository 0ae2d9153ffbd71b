"""Has the engine read one window. Its requests share the window's pages through the cache."""

import math
from dataclasses import replace
from typing import NamedTuple

from stretto.chat.service import Service
from stretto.core.media import Run, Tile
from stretto.core.sampling import SamplingSettings
from stretto.core.stop import Stop
from stretto.engine.messages import Request, Token
from stretto.engine.running import run
from stretto.hearing.transcript import Task, compression_ratio
from stretto.hearing.whisper.marks import Marks
from stretto.hearing.whisper.stretches import Stretch, stretches_of
from stretto.media.audio.spectrogram import RATE, Frames

_CANDIDATES = 16  # after the start mark, the languages and "no speech" take all the probability
_RETRIES = 0.2, 0.4, 0.6, 0.8, 1.0  # temperatures, for text that runs in circles
# OpenAI's thresholds
_REPETITIVE, _SPEECHLESS, _UNSURE = 2.4, 0.6, -1.0
_DOUBTFUL, _FEW_TOKENS = 0.4, 8  # what knocks and chords make it write
_FASTEST_SPEECH = 6  # tokens a second


class Reading(NamedTuple):
    stretches: list[Stretch]
    expects_more: bool  # it has opened a stretch that the window does not hold
    temperature: float
    mean_logprob: float
    compression: float
    no_speech: float
    is_circling: bool

    @property
    def is_invented(self) -> bool:
        """`no_speech` alone would not do: clear speech often gets 0.8."""
        is_brief = sum(len(each.tokens) for each in self.stretches) <= _FEW_TOKENS
        is_poor = self.mean_logprob < _UNSURE or self.is_circling
        return is_poor and self.no_speech > (_DOUBTFUL if is_brief else _SPEECHLESS)


class Reader:
    """Raises RequestError for a task that the model cannot do."""

    def __init__(self, service: Service, task: Task, stop: Stop) -> None:
        model, self._engine, self._task, self._stop = service.model, service.engine, task, stop
        encoder = model.wiring.encoder
        assert encoder
        self._tokenizer, self._marks, self._rows = model.tokenizer, Marks(model), encoder.positions
        self.bands, self.frames = encoder.bands, 2 * encoder.positions
        self.language = self._marks.language(task.language)
        self._context = self._marks.context(task.prompt, (model.context - self._rows) // 2)
        self._plain = Request(
            [],
            SamplingSettings(temperature=0, seed=0),
            tenant=task.tenant,
            traits=service.adapters.traits([], None),
            drafting=model.settings.draft.options,
        )
        self.input_tokens = self.output_tokens = 0

    def read(self, frames: Frames, length: int, *, is_timed: bool) -> Reading:
        """`length` is that of the sound in the frames."""
        # One column that advances by nothing: the text's positions start at 0.
        media = ((0, Run(Tile(frames), self._rows, columns=1)),)
        window = replace(self._plain, prompt=[self._marks.end] * self._rows, media=media)
        likeliest, no_speech = self._probe(window)
        language, task = self.language or likeliest, self._task
        opening = self._marks.opening(language, translates=task.translates, is_timed=is_timed)
        request = replace(
            window,
            prompt=window.prompt + self._context + opening,
            top_logprobs=0,
            dictation=self._marks.rules(is_timed=is_timed),
        )
        self.input_tokens += len(request.prompt)
        for temperature in (task.temperature, *(t for t in _RETRIES if t > task.temperature)):
            reading = self._attempt(request, temperature, length, no_speech)
            if not reading.is_circling:
                break
        if reading.is_invented:
            return reading._replace(stretches=[])
        self.language = language
        return reading

    def _probe(self, window: Request) -> tuple[str, float]:
        """The likeliest language, and the probability that nobody speaks."""
        prompt, marks = [*window.prompt, self._marks.start], self._marks
        [first] = self._tokens(
            replace(window, prompt=prompt, max_tokens=1, top_logprobs=_CANDIDATES)
        )
        odds = dict(first.alternatives)
        language = max(marks.languages, key=lambda code: odds.get(marks.languages[code], -math.inf))
        return language, math.exp(odds.get(marks.no_speech, -math.inf))

    def _attempt(
        self, request: Request, temperature: float, length: int, no_speech: float
    ) -> Reading:
        sampling = replace(request.sampling, temperature=temperature)
        written = self._tokens(replace(request, sampling=sampling))
        self.output_tokens += len(written)
        marks, has_ended = self._marks, written[-1].id == self._marks.end
        tokens = [token.id for token in written if token.id != marks.end]
        text = self._tokenizer.decode(token for token in tokens if token < marks.end)
        compression = compression_ratio(text)
        # People repeat themselves too, but no faster than they can speak.
        is_too_much = not has_ended or len(tokens) > _FASTEST_SPEECH * length / RATE
        return Reading(
            stretches_of(tokens, marks.first_time, length, self._tokenizer.decode),
            not has_ended or min(tokens[-2:], default=0) >= marks.first_time,
            temperature,
            sum(token.logprob or 0 for token in written) / len(written),
            compression,
            no_speech,
            compression > _REPETITIVE and is_too_much,
        )

    def _tokens(self, request: Request) -> list[Token]:
        events = run(self._engine, request, self._stop, streams=False)
        return [event for event in events if isinstance(event, Token)]
