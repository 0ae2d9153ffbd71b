"""The GGUF keys of a tokenizer that the gguf package does not name."""

NFC = "tokenizer.ggml.normalizer.nfc"
LOWERCASE = "tokenizer.ggml.normalizer.lowercase"
STRIP_ACCENTS = "tokenizer.ggml.normalizer.strip_accents"

# What a tokenizer.json can say and llama.cpp has no key for. It ignores these.
WHOLE_WORDS = "tokenizer.stretto.whole_words"
SPLITS_CHINESE = "tokenizer.stretto.splits_chinese"
SPACE_PREFIX = "tokenizer.stretto.space_prefix"
STRIPS_LEFT = "tokenizer.stretto.lstrip_token_ids"
STRIPS_RIGHT = "tokenizer.stretto.rstrip_token_ids"
