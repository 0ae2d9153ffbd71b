"""The flags that shape replies. The keys of SAMPLING and LIMITS are fields of a request."""

from typing import Any, get_args

from stretto.cli.flags import files, values
from stretto.cli.flags.flag import Flag, Group
from stretto.cli.flags.values import choice, number, one, whole
from stretto.core.serving import ReasoningFormat


def _reply_length(text: str) -> int:
    """llama-server's -2 is "until the context is full", and so is our -1."""
    return max(whole(-2)(text), -1)


def _sampler_names(text: str) -> list[str]:
    return values.comma_list(text.replace(";", ","))


def _variables(text: str) -> list[tuple[str, Any]]:
    return list(values.json_object(text).items())


# fmt: off
SAMPLING = Group("sampling, for requests that do not say otherwise", (
    Flag("--temp --temperature", "temperature", number, "X", "0 is greedy (the model's, or 0.8)",
         "TEMPERATURE"),
    Flag("-s --seed", "seed", whole(-1, 2**32 - 1), "N", "(random)"),
    Flag("--samplers", "samplers", _sampler_names, "A;B;..."),
    Flag("--sampling-seq --sampler-seq", "samplers", str, "LETTERS"),
    Flag("--top-k", "top_k", whole(), "N", env="*"),
    Flag("--top-p", "top_p", number, "X", env="*"),
    Flag("--min-p", "min_p", number, "X", env="*"),
    Flag("--min-keep", "min_keep", whole(0), "N"),
    Flag("--typical --typical-p", "typical_p", number, "X"),
    Flag("--tfs --tfs-z", "tfs_z", number, "X"),
    Flag("--top-n-sigma --top-nsigma", "top_n_sigma", number, "X"),
    Flag("--xtc-probability", "xtc_probability", number, "X"),
    Flag("--xtc-threshold", "xtc_threshold", number, "X"),
    Flag("--dynatemp-range", "dynatemp_range", number, "X"),
    Flag("--dynatemp-exp --dynatemp-exponent", "dynatemp_exponent", number, "X"),
    Flag("--repeat-last-n", "repeat_last_n", whole(-1), "N"),
    Flag("--repeat-penalty", "repeat_penalty", number, "X", env="*"),
    Flag("--presence-penalty", "presence_penalty", number, "X", env="*"),
    Flag("--frequency-penalty", "frequency_penalty", number, "X", env="*"),
    Flag("--penalize-nl", "penalize_nl", off="--no-penalize-nl"),
    Flag("--dry-multiplier", "dry_multiplier", number, "X"),
    Flag("--dry-base", "dry_base", number, "X"),
    Flag("--dry-allowed-length", "dry_allowed_length", whole(0), "N"),
    Flag("--dry-penalty-last-n", "dry_penalty_last_n", whole(-1), "N"),
    Flag("--dry-sequence-breaker", "dry_sequence_breakers", one, "TEXT", adds=True),
    Flag("--mirostat", "mirostat", whole(0, 2), "N"),
    Flag("--mirostat-lr --mirostat-eta", "mirostat_eta", number, "X"),
    Flag("--mirostat-ent --mirostat-tau", "mirostat_tau", number, "X"),
    Flag("--adaptive-target", "adaptive_target", number, "X"),
    Flag("--adaptive-decay", "adaptive_decay", number, "X"),
    Flag("--adaptive-updt-w-cur", "adaptive_updt_w_cur"),
    Flag("-l --logit-bias", "logit_bias", values.logit_bias, "ID±BIAS", adds=True),
))

LIMITS = Group("what a reply may hold", (
    Flag("-n --n-predict --predict", "n_predict", _reply_length, "N", "most tokens (no limit)",
         "*"),
    Flag("-r --reverse-prompt", "stop", one, "TEXT", "end where this comes", adds=True),
    Flag("--grammar-file", "grammar", files.nonempty_text, "FILE"),
    Flag("--grammar", "grammar", str, "TEXT"),
    Flag("-jf --json-schema-file", "json_schema", files.schema, "FILE"),
    Flag("-j --json-schema", "json_schema", values.json_object, "JSON"),
    Flag("--banned-string-file", "banned_strings", files.phrases, "FILE", "a phrase on each line"),
    Flag("--banned-n", "banned_n", whole(-1), "N"),
    # A keyword closes a set of rules, so these two must keep their order.
    Flag("--allowlist-unicode-rule", "allowlist_rules", lambda rule: [("rule", rule)], "RULE",
         adds=True),
    Flag("--allowlist-keyword", "allowlist_rules", lambda word: [("keyword", word)], "TEXT",
         adds=True),
    Flag("--allowlist-pieces", "allowlist_piece_array", one, "TEXT", adds=True),
    Flag("--allowlist-keyword-delay", "allowlist_keyword_delay", whole(0), "N"),
    Flag("--ignore-eos", "ignore_eos"),
    Flag("--cache-prompt", "cache_prompt", env="*", off="--no-cache-prompt"),
))

TEMPLATES = Group("templates and reasoning", (
    Flag("--chat-template", "template", str, "NAME", "such as chatml; or Jinja source", "*"),
    Flag("--chat-template-file", "template", files.template, "FILE", "(the model's own)", "*"),
    Flag("--chat-template-kwargs", "template_variables", _variables, "JSON",
         env="* =LLAMA_CHAT_TEMPLATE_KWARGS", adds=True),
    Flag("-rea --reasoning", "reasoning", values.boolean_or_auto, "MODE", "on, off or auto", "*"),
    Flag("--reasoning-budget", "reasoning_budget", whole(-1), "N", "tokens of thought (no limit)",
         "THINK_BUDGET"),
    Flag("--reasoning-budget-message", "reasoning_budget_message", str, "TEXT",
         env="THINK_BUDGET_MESSAGE"),
    Flag("--template-date", "template_date", values.day, "YYYY-MM-DD"),
    Flag("--reasoning-effort", "reasoning_effort", str, "LEVEL", env="*"),
    Flag("--reasoning-format", "reasoning_format", choice(*get_args(ReasoningFormat)), "FORMAT",
         env="THINK"),
    Flag("--prefill-assistant", "prefill_assistant", env="*", off="--no-prefill-assistant"),
    Flag("-ptcall --parallel-tool-calls", "parallel_tool_calls"),
    Flag("-sp --special", "special"),
    Flag("-e --escape", "escape", off="--no-escape"),
))
# fmt: on
