"""Builds the engine's requests: a caller's options over the server's flags, over the model's."""

from collections.abc import Iterable
from dataclasses import replace

from stretto.chat import constraint_options as constraints
from stretto.chat.draft_options import draft_options, with_prediction
from stretto.chat.options import RANDOM_SEED, Options
from stretto.chat.sampling_options import sampling_settings
from stretto.core.constraints import Grammar, Reasoning
from stretto.core.errors import RequestError
from stretto.core.serving import ServingSettings
from stretto.engine.generation import prepare
from stretto.engine.messages import Request
from stretto.engine.model import Model
from stretto.weights.sampling_defaults import sampling_defaults


class Requests:
    def __init__(self, model: Model, serving: ServingSettings) -> None:
        self._model, self._serving = model, serving
        self._sampling = sampling_defaults(model.file)
        self.flags = Options.parse(dict(serving.defaults))
        self._shown = frozenset(model.tokenizer.control_tokens.values() if serving.special else ())
        plain = self.build([], Options())
        seed = RANDOM_SEED if self.flags.seed == -1 else self.flags.seed
        self.default = replace(plain, sampling=replace(plain.sampling, seed=seed))

    def build(
        self,
        prompt: list[int],
        given: Options,
        grammar: Grammar | None = None,
        reasoning: Reasoning | None = None,
        preserved: Iterable[int] = (),
    ) -> Request:
        """Compiles what the request needs, so that the engine's thread never has to."""
        options, tokenizer = given.over(self.flags), self._model.tokenizer
        if given.dry_sequence_breakers == [] != self.flags.dry_sequence_breakers:
            raise RequestError("dry_sequence_breakers", "it is empty; leave it out for the default")
        if grammar and given.grammar_field:
            raise RequestError(given.grammar_field, f"it cannot be combined with {grammar.field}")
        grammar = grammar or constraints.grammar_of(options, tokenizer, is_chat=bool(reasoning))
        if reasoning:
            reasoning = constraints.with_budget(reasoning, given)
        drafting = draft_options(options.speculative, self._model.settings.draft.options)
        request = Request(
            prompt,
            sampling_settings(options, self._sampling, self._model),
            options.limit,
            tuple(options.stop),
            options.alternatives,
            options.cache_prompt,
            grammar=grammar,
            reasoning=reasoning or constraints.reasoning_of(options, self._serving.chat),
            preserved=self._shown.union(preserved, constraints.preserved_of(options, tokenizer)),
            after_chain=options.post_sampling_probs,
            bans=constraints.bans_of(options),
            allowlist=constraints.allowlist_of(options, tokenizer),
            least_indent=options.n_indent,
            most_seconds=options.t_max_predict_ms / 1000 if options.t_max_predict_ms > 0 else None,
            keep=options.n_keep,
            discard=options.n_discard,
            least_run=options.n_cache_reuse,
            drafting=with_prediction(drafting, options.prediction, tokenizer, self._model.context),
        )
        prepare(request, self._model)
        return request
