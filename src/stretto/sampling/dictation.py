"""Whisper's rules, as a function of the reply so far."""

import math
from collections.abc import Sequence

import numpy as np

from stretto.core.constraints import Dictation
from stretto.sampling.survivors import Values

_LATEST_START = 50  # in time tokens, so 1 s


def apply_rules(rules: Dictation, logits: Values, reply: Sequence[int]) -> None:
    logits[list(rules.suppressed if reply else rules.suppressed + rules.suppressed_first)] = -np.inf
    logits[rules.end + 1 : rules.first_time] = -np.inf
    others, times = logits[: rules.first_time], logits[rules.first_time :]
    if not rules.is_timed:
        times[:] = -np.inf
    elif not reply:
        others[:] = times[_LATEST_START + 1 :] = -np.inf
    elif reply[-1] >= rules.first_time and (len(reply) == 1 or reply[-2] >= rules.first_time):
        times[:] = -np.inf  # a stretch has just been opened
    else:
        latest = max(reply) - rules.first_time
        if reply[-1] >= rules.first_time:  # it has closed one, and the next may start right there
            others[: rules.end] = times[:latest] = -np.inf
        else:
            times[: latest + 1] = -np.inf
        # The chance of a time is spread over many tokens.
        if _log_total(times) > others.max():
            others[:] = -np.inf


def _log_total(logits: Values) -> float:
    peak = float(logits.max(initial=-np.inf))
    return peak + math.log(np.exp(logits - peak).sum()) if peak > -np.inf else peak
