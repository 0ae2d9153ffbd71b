"""Soprano. Each sentence is a request to the engine, and its hidden states feed the codec."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from functools import partial

from stretto.backends.ops import Floats
from stretto.chat.service import Service
from stretto.core.sampling import SamplingSettings
from stretto.core.stop import Stop
from stretto.engine.messages import Finished, Request
from stretto.engine.running import run
from stretto.models.source import Source
from stretto.models.vocos import Vocos, VocosStream
from stretto.speaking.english import spelled_out
from stretto.speaking.phrases import phrase_length, sentences
from stretto.speaking.voice import Script, Spoken

# As in the makers' package
_SAMPLING = SamplingSettings(temperature=0, repeat_penalty=1.2, repeat_last_n=-1)
_MOST_TOKENS = 512
_LEAST_LETTERS, _MOST_LETTERS = 30, 300

_TOKENS_AT_ONCE = 8  # half a second of sound


class SopranoVoice:
    def __init__(self, service: Service) -> None:
        self._service, file = service, service.model.file
        self.name, self.path = file.get("general.name", str, file.path.stem), file.path
        self._codec = Vocos(Source(file))
        self.rate = self._codec.rate
        self.speakers: Mapping[str, int] = {}
        service.engine.between_steps(lambda: self._codec.load(service.model.backend.stage)).result()

    def speak(self, script: Script, stop: Stop) -> Generator[Spoken, None, None]:
        # A letter takes less than a token to write, and about one to say.
        longest = min(_MOST_LETTERS, max(self._service.model.context // 3, 1))
        for text in prompts(script.text, longest):
            yield from self._say(text, script.tenant, stop)

    def _say(self, text: str, tenant: str, stop: Stop) -> Iterator[Spoken]:
        engine, tokenizer = self._service.engine, self._service.model.tokenizer
        prompt = tokenizer.encode(f"[STOP][TEXT]{text}[START]")  # the text has no brackets
        request = Request(
            prompt,
            _SAMPLING,
            _MOST_TOKENS,
            cache_prompt=False,
            tenant=tenant,
            traits=self._service.adapters.traits(prompt, None),
            reports_hidden=True,
        )
        stream, unread, has_begun = VocosStream(self._codec), len(prompt), False
        states: list[Floats] = []
        with closing(run(engine, request, stop)) as events:
            for event in events:
                if not isinstance(event, Finished) and event.id not in tokenizer.end_tokens:
                    assert event.hidden is not None
                    states.append(event.hidden)
                    has_begun = True
                last = isinstance(event, Finished) and has_begun
                if last or len(states) == _TOKENS_AT_ONCE:
                    samples = engine.between_steps(partial(stream.feed, states, last=last)).result()
                    yield Spoken(samples, unread, len(states))
                    states, unread = [], 0


def prompts(text: str, longest: int = _MOST_LETTERS) -> Iterator[str]:
    """The model stumbles over very short sentences, so those join a neighbor."""
    joined: list[str] = []
    for sentence in filter(None, map(spelled_out, sentences(text))):
        if joined and min(len(joined[-1]), len(sentence)) < _LEAST_LETTERS:
            joined[-1] += f" {sentence}"
        else:
            joined.append(sentence)
    for rest in joined:
        while rest:
            length = phrase_length(rest, longest)
            yield rest[:length].strip()
            rest = rest[length:].strip()
