"""llama-server's flags that stand for a model and its settings.

What in them only tunes llama.cpp is left out, and a context is that of one request.
"""

from stretto.cli.flags.flag import Flag


def _coder(name: str, model: str, more: str = "") -> Flag:
    source = f"-hf ggml-org/{model}-Q8_0-GGUF -hff {model.lower()}-q8_0.gguf"
    return Flag(name, stands_for=f"{source} --port 8012 {more}")


_DRAFT = "-hfd ggml-org/Qwen2.5-Coder-0.5B-Q8_0-GGUF:Q8_0"
_GPT_OSS = "--port 8013 -np 2 --temp 1 --top-p 1 --top-k 0 --min-p 0.01"

PRESETS = (
    Flag(
        "--embd-gemma-default",
        stands_for="""-hf ggml-org/embeddinggemma-300M-qat-q4_0-GGUF
        -hff embeddinggemma-300M-qat-Q4_0.gguf --port 8011 -np 32 -c 2048 --embeddings""",
    ),
    _coder("--fim-qwen-1.5b-default", "Qwen2.5-Coder-1.5B"),
    _coder("--fim-qwen-3b-default", "Qwen2.5-Coder-3B"),
    _coder("--fim-qwen-7b-default", "Qwen2.5-Coder-7B"),
    _coder("--fim-qwen-7b-spec", "Qwen2.5-Coder-7B", _DRAFT),
    _coder("--fim-qwen-14b-spec", "Qwen2.5-Coder-14B", _DRAFT),
    _coder("--fim-qwen-30b-default", "Qwen3-Coder-30B-A3B-Instruct"),
    Flag(
        "--gpt-oss-20b-default",
        stands_for=f"-hf ggml-org/gpt-oss-20b-GGUF -hff gpt-oss-20b-mxfp4.gguf {_GPT_OSS}",
    ),
    Flag("--gpt-oss-120b-default", stands_for=f"-hf ggml-org/gpt-oss-120b-GGUF {_GPT_OSS}"),
    Flag("--vision-gemma-4b-default", stands_for="-hf ggml-org/gemma-3-4b-it-qat-GGUF --port 8014"),
    Flag(
        "--vision-gemma-12b-default", stands_for="-hf ggml-org/gemma-3-12b-it-qat-GGUF --port 8014"
    ),
)
