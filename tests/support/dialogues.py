"""Conversations with pictures or a video, for the vision fixtures. It needs no Stretto."""

import json

from support.pictures import frames, picture
from support.seeded import FAMILIES

RATE, FRAMES = 4, 12
WRITTEN = 3 * [70]  # a reply is made to begin so, and the logits of each step are compared

# The shared tokenizer has Qwen's, Gemma 3's and InternVL's. These take the place of its audio's.
_FIRST_SPARE_TOKEN = 503
_ROWS = "<row_1_col_1>", "<row_1_col_2>"
_CONTROL_TOKENS = {
    "smolvlm": ("<image>", "<fake_token_around_image>", "<global-img>", *_ROWS),
    "gemma4": ("<|image|>", "<|image>", "<image|>", "<|video|>"),
    "pixtral": ("[IMG]", "[IMG_BREAK]", "[IMG_END]"),
    "mistral3": ("[IMG]", "[IMG_BREAK]", "[IMG_END]"),
    "llava": ("<image>",),
}
# What templates print for an image and a video, by the start of a fixture's name
_MARKS = {
    "qwen": [f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video")],
    "smolvlm": ["<image>", "<video>"],
    "gemma3": ["<start_of_image>"],
    "gemma4": ["<|image|>", "<|video|>"],
    "internvl": ["<IMG_CONTEXT>\n", "<video>\n"],
    "pixtral": ["[IMG]"],
    "mistral3": ["[IMG]"],
    "llava": ["<image>\n"],
}


def tokenizer_files(name):
    """The contents of tokenizer.json and tokenizer_config.json."""
    content, config = (
        json.loads((FAMILIES.parent / "llama" / "hf" / file).read_text())
        for file in ("tokenizer.json", "tokenizer_config.json")
    )
    own = dict(enumerate(_CONTROL_TOKENS.get(name.partition("-")[0], ()), _FIRST_SPARE_TOKEN))
    for token in content["added_tokens"]:
        token["content"] = own.get(token["id"], token["content"])
    return content, config


def template(name):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}"
        f"{{{{ {json.dumps(_marks(name))}[p.type] or p.text }}}}"
        "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    )


def dialogues(name):
    """The media in them are arrays."""
    wide, tall = ({"type": "image", "image": picture(*size)} for size in ((173, 61), (45, 98)))
    opening = _said("user", wide, "What is it?"), _said("assistant", "A sign.")
    found = {"images": [*opening, _said("user", "And", tall, wide, "these two?")]}
    if "video" in _marks(name):
        clip = {"type": "video", "video": frames(70, 50, FRAMES)}
        found["video"] = [_said("user", clip, "What happens?")]
    return found


def _marks(name):
    marks = next(marks for start, marks in _MARKS.items() if name.startswith(start))
    return dict(zip(("image", "video"), marks, strict=False))


def _said(role, *parts):
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "content": content}
