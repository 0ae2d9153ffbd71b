"""The audio fixtures' checkpoints and clips. It needs no Stretto."""

import json
import shutil

from support.dialogues import tokenizer_files
from support.seeded import FAMILIES, VISION_FOLDERS, _write, seeded_speech

AUDIO_FOLDERS = FAMILIES.parent / "audio"
LLAMA = FAMILIES.parent / "llama" / "hf"
# Samples, for numbers of frames that are odd, even, the fewest, and past a window. There,
# Ultravox fills a last token with its batch's padding, so that one has frames for a whole token.
LENGTHS = {"short": 37_111, "even": 20_470, "tiny": 500, "long": 482_555}
BEFORE, AFTER = "<|im_start|>user\nHear this: ", "What is it?<|im_end|>\n<|im_start|>assistant\n"
MARKERS = {
    "qwen2-audio": ("<|audio_bos|>", "<|audio_eos|>"),
    "voxtral": ("[BEGIN_AUDIO]", ""),
    "ultravox": ("", ""),
    "gemma4": ("<|audio>", "<audio|>"),
}
_GEMMA4_TOKENS = {500: "<|audio>", 501: "<|audio|>", 502: "<audio|>"}


def clip(case):
    length = LENGTHS[case]
    return seeded_speech(length / 16000, seed=length % 97)


def write_audio(name, folder):
    """Gemma 4's tensors join those of its vision fixture. The others speak to the tiny Llama."""
    if name != "gemma4":
        return _write(folder, AUDIO_FOLDERS / name)
    _write(folder, AUDIO_FOLDERS / name, seeing := VISION_FOLDERS / name)
    shutil.copy(seeing / "preprocessor_config.json", folder)
    content, config = tokenizer_files(name)
    for token in content["added_tokens"]:
        token["content"] = _GEMMA4_TOKENS.get(token["id"], token["content"])
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
