"""Small tokenizers of every kind, as tokenizer.json files, and random text to try them on."""

import base64
import json
import random
import re
import struct
from collections import Counter
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import gguf
import tokenizers

from stretto.weights.convert.vocabulary import write_vocabulary
from stretto.weights.model_file import ModelFile

_FRAGMENTS = [
    *["the", " The", "THE", "then", " it's", "'LL", "camelCase", "a", "b", " a", "1", "23", "4567"],
    *[" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", "\xa0", "\u3000", "\x1c", "\x85"],
    *[".", ",", "!?", "/", "#", "##", "(x", "<", "\u2581", "\0", "\u200d", "\ufffd", "\uff0c"],
    *["é", "e\u0301", "Å", "\u212b", "ß", "İ", "ǅ", "\ufb01", "\uff21", "²", "٣", "мир", "Мир"],
    *["中文", "かな", "한글", "\u1112\u1161", "नमस्ते", "ภาษา", "😀", "👩\u200d🔬"],
]
_CODE_POINTS = [range(0x250), range(0x250, 0x3400), range(0x3400, 0xD800), range(0xE000, 0x110000)]


def random_texts(count, extra=(), seed=0):
    rng, fragments = random.Random(seed), [*_FRAGMENTS, *extra]

    def fragment():
        if rng.random() < 0.8:
            return rng.choice(fragments)
        return chr(rng.choice(rng.choice(_CODE_POINTS)))

    return ["".join(fragment() for _ in range(rng.randrange(24))) for _ in range(count)]


def converted(folder, path, size, architecture="llama", **token_ids):
    """The vocabulary of a checkpoint folder, written to a GGUF and read again."""
    config = SimpleNamespace(vocab_size=size, **token_ids)
    writer = gguf.GGUFWriter(path, architecture)
    write_vocabulary(SimpleNamespace(folder=folder, config=config, generation=config), writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return ModelFile.open(path)


def original(folder):
    tokenizer = tokenizers.Tokenizer.from_file(folder / "tokenizer.json")
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()


def save(folder, content, **config):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(content))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def _byte_spelling(text):
    moved = [byte for byte in range(256) if byte <= 0x20 or 0x7F <= byte <= 0xA0 or byte == 0xAD]
    return "".join(chr(256 + moved.index(b) if b in moved else b) for b in text.encode("latin-1"))


@cache
def _train(byte_level):
    """BPE over uncut text, so that a wrong cut shows in the tokens."""
    rng = random.Random(1)
    text = "".join(rng.choices(_FRAGMENTS, k=4000))
    if byte_level:
        alphabet = list(_byte_spelling("".join(map(chr, range(256)))))
        symbols = list(_byte_spelling(text.encode().decode("latin-1")))
    else:
        symbols = list(text.replace(" ", "\u2581"))
        alphabet = sorted(set(symbols))
    merges, line = [], f" {' '.join(symbols)} "
    while len(merges) < 600:
        for (left, right), _ in Counter(pairwise(line.split(" ")[1:-1])).most_common(10):
            merges.append([left, right])
            line = line.replace(f" {left} {right} ", f" {left}{right} ")
    merges = list({tuple(merge): merge for merge in merges}.values())
    return list(dict.fromkeys(alphabet + [left + right for left, right in merges])), merges


def _file(model, pieces, added, single=None, pair=None, **parts):
    """`added` has the flags of each added token. Those that are not pieces come last."""
    ids = {text: id_ for id_, text in enumerate(dict.fromkeys([*pieces, *added]))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    flags["special"] = True

    def template(text):
        first, _, second = text.partition(" | ")
        return [
            {"Sequence" if word in "AB" else "SpecialToken": {"id": word, "type_id": type_id}}
            for type_id, half in enumerate([first, second])
            for word in half.split()
        ]

    if single:
        parts["post_processor"] = {
            "type": "TemplateProcessing",
            "single": template(single),
            "pair": template(pair),
            "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in added},
        }
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[t], "content": t} | flags | added[t] for t in added],
        "model": {"vocab": {text: ids[text] for text in pieces}} | model,
        **parts,
    }


def split(regex, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def byte_bpe(*steps, added=("<|end|>",), use_regex=False, whole_words=False, **parts):
    pieces, merges = _train(byte_level=True)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    sequence = {"type": "Sequence", "pretokenizers": [*steps, level | {"use_regex": use_regex}]}
    model = {"type": "BPE", "merges": merges, "ignore_merges": whole_words}
    flags = {text: {"lstrip": text == "<mask>"} for text in added} | {"<think>": {"special": False}}
    # No merge makes the last piece.
    return _file(model, [*pieces, "\u0120aa"], flags, pre_tokenizer=sequence, **parts)


def sentencepiece(added=None, **parts):
    pieces, merges = _train(byte_level=False)
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    model = {"type": "BPE", "merges": merges, "unk_token": "<unk>", "byte_fallback": True}
    added = {"<unk>": {}, "<s>": {}, "</s>": {}, "<think>": {"special": False}} | (added or {})
    return _file(model, [*pieces, *added], added, "<s> A", "<s> A | <s> B", **parts)


def charsmap(rules):
    """SentencePiece's compiled form of some replacements, with a block for each trie node."""
    keys = {old.encode(): new.encode() for old, new in rules.items()}
    nodes = sorted({key[:length] for key in keys for length in range(len(key) + 1)})
    blocks = {node: 256 * (index + 1) for index, node in enumerate(nodes)}
    units, texts = [0] * 256 * (len(nodes) + 1), b""
    for node, block in blocks.items():
        place, label = (blocks[node[:-1]] ^ node[-1], node[-1]) if node else (0, 0)
        units[place] = (place ^ block) << 10 | (node in keys) << 8 | label
        if node in keys:
            units[block], texts = 1 << 31 | len(texts), texts + keys[node] + b"\0"
    return struct.pack(f"<I{len(units)}I", 4 * len(units), *units) + texts


def unigram(*steps):
    rng = random.Random(2)
    pieces = [text for text in _train(byte_level=False)[0] if "\u2581" not in text[1:]]
    added = {text: {} for text in ("<s>", "<pad>", "</s>", "<unk>")}
    scored = [[text, 0.0] for text in added] + [
        [t, -rng.randrange(1, 2**20) / 2**16] for t in pieces
    ]
    rules = charsmap({"\ufb01": "fi", "\uff21": "A", "e\u0301": "é", "\u200d": " ", "\x1c": ""})
    metaspace = {"type": "Metaspace", "replacement": "\u2581", "add_prefix_space": True}
    return _file(
        {"type": "Unigram", "unk_id": 3, "vocab": scored},
        [*added, *pieces],
        added,
        "<s> A </s>",
        "<s> A </s> </s> B </s>",
        normalizer={
            "type": "Precompiled",
            "precompiled_charsmap": base64.b64encode(rules).decode(),
        },
        pre_tokenizer={"type": "Sequence", "pretokenizers": [*steps, metaspace]},
    )


def wordpiece(**settings):
    words = [text for text in _train(byte_level=False)[0] if re.fullmatch(r"\w+|\S", text)]
    added = {text: {} for text in ("[PAD]", "[UNK]", "[CLS]", "[SEP]")}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    normalizer = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    return _file(
        model | {"max_input_chars_per_word": 100},
        [*added, *words, *(f"##{word}" for word in words if word != "\u2581")],
        added,
        "[CLS] A [SEP]",
        "[CLS] A [SEP] | B [SEP]",
        normalizer=normalizer | {"lowercase": True, "strip_accents": None} | settings,
        pre_tokenizer={"type": "BertPreTokenizer"},
    )
