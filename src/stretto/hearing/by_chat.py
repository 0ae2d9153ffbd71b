"""A chat model that hears is asked for the words of each window, as a turn of its own."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from statistics import fmean

import numpy as np

from stretto.chat.attachments import Prepared
from stretto.chat.conversation import Conversation
from stretto.chat.options import Options
from stretto.chat.parts import Answer
from stretto.chat.replies.parser import Expected, ReplyParser
from stretto.chat.service import Service
from stretto.core.stop import Stop
from stretto.engine.messages import Request, Token
from stretto.engine.running import run
from stretto.hearing.languages import NAMES, code_of
from stretto.hearing.transcript import Delta, Done, Heard, Segment, Task, compression_ratio
from stretto.media.audio.silence import MOMENT, quietest, sounding
from stretto.media.audio.spectrogram import HOP, RATE, Frames, Samples, padded_spectrogram
from stretto.media.processors.audio import WINDOW, WINDOW_FRAMES

_FEWEST_FRAMES = 2000  # of any window but the last
_BANDS = 80  # to find pauses in
_LONGEST_PROMPT = 1000  # characters; the last ones count
# A reply may have so many tokens, and more for each second. Then a model that loops soon ends.
_SPARE_TOKENS, _FASTEST_SPEECH = 32, 20
_TRANSCRIBE = "[TRANSCRIBE]"  # Voxtral has a mode for it
_UNPENALIZED = {
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "dry_multiplier": 0,
}


def transcribe(
    service: Service, blocks: Iterable[Samples], task: Task, stop: Stop
) -> Iterator[Heard]:
    return _Transcription(service, replace(task, language=code_of(task.language)), stop).of(blocks)


class _Transcription:
    def __init__(self, service: Service, task: Task, stop: Stop) -> None:
        assert service.media and service.media.processors.audio
        self._service, self._task, self._stop = service, task, stop
        self._processor = service.media.processors.audio
        self._input_tokens = self._output_tokens = 0
        self._has_text = False

    def of(self, blocks: Iterable[Samples]) -> Iterator[Heard]:
        start = 0
        for samples, frames in _windows(blocks):
            self._stop.check()
            if sounds := (start + MOMENT * np.flatnonzero(sounding(frames))).tolist():
                times = sounds[0] / RATE, (sounds[-1] + MOMENT) / RATE
                yield from self._heard(samples, Segment(*times, "", seek=start // HOP))
            start += len(samples)
        yield Done(self._task.language, start / RATE, self._input_tokens, self._output_tokens)

    def _heard(self, samples: Samples, segment: Segment) -> Iterator[Heard]:
        """One space parts the texts of two windows, whatever the model writes around them."""
        tokens: list[Token] = []
        text, gap = "", " " * self._has_text
        for piece in self._answer(samples, tokens):
            piece = gap + (piece if text else piece.lstrip())
            if words := piece.rstrip():
                yield Delta(words)
            text, gap = text + words, piece[len(words) :]
        if text:
            self._has_text = True
            yield segment._replace(
                text=text,
                tokens=tuple(token.id for token in tokens),
                temperature=self._task.temperature,
                avg_logprob=fmean(token.logprob or 0 for token in tokens),
                compression_ratio=compression_ratio(text),
            )

    def _answer(self, samples: Samples, tokens: list[Token]) -> Iterator[str]:
        """The reply without its reasoning. It fills `tokens`."""
        request, parser = self._request(samples)
        with closing(run(self._service.engine, request, self._stop)) as events:
            for event in events:
                if isinstance(event, Token):
                    tokens.append(event)
                    parts = parser.feed(event.text)
                else:
                    parts = parser.finish(event.finish_reason == "stop")
                yield from (part.text for part in parts if isinstance(part, Answer))
        self._input_tokens += len(request.prompt)
        self._output_tokens += len(tokens)

    def _request(self, samples: Samples) -> tuple[Request, ReplyParser]:
        service, task, processor = self._service, self._task, self._processor
        # The request is checked against the context as a whole, which gives the better message.
        sound = Prepared("audio", processor.samples([samples], WINDOW), processor.placeholder)
        given = {
            "temperature": task.temperature,
            "seed": 0,
            "max_tokens": _SPARE_TOKENS + _FASTEST_SPEECH * len(samples) // RATE,
            "n_probs": int(task.is_timed),
            "cache_prompt": False,  # a recording would push out conversations
        }
        options = Options.parse(given | _UNPENALIZED)
        has_mode = _TRANSCRIBE in service.model.tokenizer.control_tokens
        if has_mode and not (task.translates or task.prompt):
            language = task.language and f"lang:{task.language}"
            pieces: list[str | Prepared] = ["[INST]", sound, f"[/INST]{language}{_TRANSCRIBE}"]
            tokens, media = service.prompts.with_media(pieces, is_rendered=False)
            request = service.request(tokens, options, task.tenant, media=media)
            return request, ReplyParser(Expected())
        turn = service.chat.turn(_conversation(sound, _instruction(task)))
        request = service.request(
            turn.tokens,
            options,
            task.tenant,
            media=turn.media,
            reasoning=turn.reasoning,
            preserved=turn.preserved,
        )
        return request, turn.parser()


def _windows(blocks: Iterable[Samples]) -> Iterator[tuple[Samples, Frames]]:
    """Each ends in a pause, so that no word is cut in two."""
    pending: Samples = np.empty(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > WINDOW:
            frames = padded_spectrogram(_BANDS, pending, WINDOW_FRAMES)
            cut = quietest(frames, _FEWEST_FRAMES, WINDOW_FRAMES - MOMENT // HOP)
            yield pending[: cut * HOP], frames[:cut]
            pending = pending[cut * HOP :]
    yield pending, padded_spectrogram(_BANDS, pending, len(pending) // HOP)


def _instruction(task: Task) -> str:
    speech = f"this {NAMES[task.language].title()} speech" if task.language else "this speech"
    if task.translates:
        text = f"Translate {speech} into English. Write only the translation, with no comment."
    else:
        text = f"Transcribe {speech} in its own language. Write only its words, with no comment."
    if context := task.prompt.strip()[-_LONGEST_PROMPT:]:
        text += f"\nThe following text gives context and spellings. Do not repeat it.\n{context}"
    return text


def _conversation(sound: Prepared, instruction: str) -> Conversation:
    content = [{"type": "audio"}, {"type": "text", "text": instruction}]
    conversation = Conversation.parse(
        {
            "messages": [{"role": "user", "content": content}],
            "chat_template_kwargs": {"enable_thinking": False},
            "reasoning_format": "auto",
        }
    )
    conversation.messages[0].attachments[0].outcome = sound
    return conversation
