"""`truncation: "auto"`: the oldest messages go until the rest fits the context."""

from bisect import bisect_left

from stretto.api.call import Call
from stretto.api.conversing import ChatBody
from stretto.chat.media_reader import TooManyItemsError
from stretto.core.errors import ContextExceededError

_REPLY_SHARE = 8  # of the context, one part in so many is left for the reply


def truncated(body: ChatBody, call: Call) -> ChatBody:
    """Instructions and the last user message stay, and results go with their calls."""
    context, messages = call.service.model.context, body.messages
    room = max(context // _REPLY_SHARE, 1)
    room = min(body.limit, room) if body.limit and body.limit > 0 else room
    kept = {at for at, each in enumerate(messages) if each.role in ("system", "developer")}
    kept.update([at for at, each in enumerate(messages) if each.role == "user"][-1:])
    cuts = [at for at, each in enumerate(messages) if at == 0 or each.role != "tool"]

    def cut_at(first: int) -> ChatBody:
        rest = [each for at, each in enumerate(messages) if at >= first or at in kept]
        return body.model_copy(update={"messages": rest})

    def fits(first: int) -> bool:
        rest, compresses = cut_at(first), call.service.engine.compressor
        try:
            length = rest.prepare(call)[1][0].most_read if compresses else rest.count(call)
            return length + room <= context
        except (ContextExceededError, TooManyItemsError):
            return False

    if fits(0):
        return body
    least = bisect_left(cuts, True, key=fits)
    # A cut that moved with every turn would defeat the cache, so it moves in strides.
    stride = 1 << max((len(cuts) - least).bit_length() - 3, 0)
    return cut_at(cuts[min(least + -least % stride, len(cuts) - 1)])
