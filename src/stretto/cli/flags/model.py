"""The flags that name a model and set up its engine."""

import re

from stretto.cli.flags import files, values
from stretto.cli.flags.flag import Flag, Group
from stretto.cli.flags.values import between, choice, whole
from stretto.core.settings import (
    CACHE_TYPES,
    COMPRESSION_MODES,
    MOST_THREADS,
    PAGING_POLICIES,
    ROPE_SCALINGS,
)

SOURCES = ("model", "hf_repo", "model_url", "docker_repo", "name")

_cache_type = choice(*CACHE_TYPES)
_load_mode = choice("auto", "none", "mmap", "mlock", "mmap+mlock", "dio")
_factor = between(1e-4, 1e4, unset=0)
_yarn_number = between(1e-4, 1e4, unset=-1)


def _inverse_factor(text: str) -> float | None:
    return (scale := _factor(text)) and 1 / scale


def _extrapolation(text: str) -> float | None:
    if (mix := values.number(text)) > 1:
        raise ValueError(f"must be from 0 (linear) to 1 (YaRN), or -1 to leave it, not {text}")
    return None if mix < 0 else mix


def _device(text: str) -> str:
    if (name := text.strip().upper()) in ("NONE", "CPU"):
        return "cpu"
    if not re.fullmatch(r"CUDA\d+", name):
        raise ValueError(f"expected cpu, or one GPU as in CUDA0, not {text!r}")
    return name


def _gpu_blocks(text: str) -> int:
    words = {"auto": -1, "all": 2**31 - 1}
    return words[word] if (word := text.strip().lower()) in words else whole(-1)(text)


def _tensor_rules(text: str) -> list[tuple[str, str]]:
    """A comma divides two only after a device, so patterns may hold commas."""
    rules = re.findall(r"\s*(.+?)=(\w+)\s*(?:,|$)", text)
    if not re.fullmatch(r".+=\w+\s*,?", text):
        raise ValueError(f"expected PATTERN=CPU or PATTERN=CUDA0, not {text!r}")
    for pattern, _ in rules:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return [(pattern, _device(device)) for pattern, device in rules]


def _shifts(text: str) -> bool:
    return values.boolean_or_auto(text) is not False


def _folder_to_be(name: str) -> str:
    if (path := files.path(name)).is_file():
        raise ValueError(f"{name} is a file, not a folder")
    return str(path)


def _image_tokens(text: str) -> int:
    return max(whole(-1)(text), 0)


def _resident_tokens(text: str) -> int:
    words = {"auto": -1, "off": 0}
    return words[word] if (word := text.strip().lower()) in words else whole(0)(text)


def _layers(first: str, last: str) -> tuple[int, int]:
    return whole()(first), whole()(last)


# fmt: off
MODEL = Group("model", (
    Flag("-m --model", "model", str, "PATH", "a GGUF file, or a checkpoint's FOLDER[:TYPE]", "*"),
    Flag("-hf -hfr --hf-repo", "hf_repo", str, "REPO[:QUANT]", "a repository on the Hub", "*"),
    Flag("-hff --hf-file", "hf_file", str, "FILE", env="*"),
    Flag("-mu --model-url", "model_url", str, "URL", env="*"),
    Flag("-dr --docker-repo", "docker_repo", str, "NAME[:TAG]", env="*"),
    Flag("-hft --hf-token", "hf_token", str, "TOKEN"),
    Flag("--offline", "offline", env="* =LLAMA_OFFLINE"),
    Flag("-okv --override-kv", "overrides", values.overrides, "KEY=TYPE:VALUE", adds=True),
), rivals=SOURCES)

ENGINE = Group("engine", (
    Flag("-c --ctx-size", "context", whole(0), "N", "tokens in one request (the model's)", "*"),
    Flag("-np --parallel", "parallel", whole(-1), "N", "requests at once (4)", "N_PARALLEL"),
    Flag("-t --threads", "threads", whole(-1, MOST_THREADS), "N", "(the physical cores)", "*"),
    Flag("-dev --device", "device", _device, "NAME", env="*"),
    Flag("-ngl --n-gpu-layers --gpu-layers", "gpu_blocks", _gpu_blocks, "N", env="* GPU_LAYERS"),
    Flag("-cmoe --cpu-moe", "cpu_experts", env="*"),
    Flag("-ncmoe --n-cpu-moe", "cpu_expert_blocks", whole(0), "N", env="*"),
    Flag("-ot --override-tensor", "tensor_rules", _tensor_rules, "RULE", env="*", adds=True),
    Flag("-b --batch-size", "batch", whole(1), "N", "tokens in one step (512)", "BATCH"),
    Flag("-cram --cache-ram", "cache_ram", whole(-1), "MIB", "for idle prompts (8192)", "*"),
    Flag("-ctk --cache-type-k", "cache_type_k", _cache_type, "TYPE", " ".join(CACHE_TYPES), "*"),
    Flag("-ctv --cache-type-v", "cache_type_v", _cache_type, "TYPE", env="*"),
    Flag("--spark", "spark", env="*", off="--no-spark"),
    Flag("--spark-memory", "spark_memory", between(1e-6, 1e6, unset=0), "GIB", env="*"),
    Flag("--mlock", "mlock", env="*"),
    Flag("-lm --load-mode", "load_mode", _load_mode, "MODE", env="*",
         notice="weights are always copied into memory", harmless="auto|none|.*mlock"),
))

MEDIA = Group("images, video and audio", (
    Flag("-mm --mmproj", "mmproj", str, "FILE", "the projector (a repository's or folder's own)",
         "*"),
    Flag("-mmu --mmproj-url", "mmproj_url", str, "URL", env="*"),
    Flag("--mmproj-auto", "uses_projector", env="*", off="--no-mmproj --no-mmproj-auto"),
    Flag("--image-min-tokens", "least_image_tokens", _image_tokens, "N", env="*"),
    Flag("--image-max-tokens", "most_image_tokens", _image_tokens, "N", env="*"),
    Flag("--media-path", "media_folder", files.folder, "FOLDER"),
    Flag("--allow-private-media", "allows_private_media"),
), rivals=("mmproj", "mmproj_url"))

CACHE_DIR = Flag("--cache-dir", "cache_dir", _folder_to_be, "FOLDER", "(the cache folder)", "*")
CACHE = Group("prompts on disk, and long ones", (
    CACHE_DIR,
    Flag("--cache-disk", "cache_disk", whole(-1), "MIB", "0 keeps none (10240)", "*"),
    Flag("--context-shift", "context_shift", _shifts, "[MODE]", "drop old tokens to go on", "*",
         off="--no-context-shift"),
    Flag("--kvflash", "kvflash", _resident_tokens, "N|auto", env="*"),
    Flag("--kvflash-policy", "kvflash_policy", choice(*PAGING_POLICIES), "qk|drafter|lru", env="*"),
    Flag("--kvflash-tau", "kvflash_tau", whole(1), "N", env="*"),
    Flag("--prefill-compression", "prefill_compression", choice(*COMPRESSION_MODES), "MODE",
         env="*"),
    Flag("--prefill-threshold", "prefill_threshold", whole(0), "N", env="*"),
    Flag("--prefill-keep-ratio", "prefill_keep_ratio", values.number, "X", env="*"),
    Flag("--prefill-drafter", "prefill_drafter", str, "MODEL", env="*"),
    Flag("--keep", "n_keep", whole(-1), "N", env="*"),
    Flag("--cache-reuse", "n_cache_reuse", whole(0), "N", env="*"),
    Flag("-gan --grp-attn-n", "group_factor", whole(1), "N", env="*"),
    Flag("-gaw --grp-attn-w", "group_width", whole(1), "N", env="*"),
))

ROPE = Group("positions", (
    Flag("--rope-scaling", "scaling", choice(*ROPE_SCALINGS), "|".join(ROPE_SCALINGS),
         env="ROPE_SCALING_TYPE"),
    Flag("--rope-scale", "factor", _factor, "X", "stretch the context this many times", "*"),
    Flag("--rope-freq-scale", "factor", _inverse_factor, "X", env="*"),
    Flag("--rope-freq-base", "base", between(2, 1e20, unset=0), "X", env="*"),
    Flag("--yarn-orig-ctx", "original_context", whole(0), "N", env="*"),
    Flag("--yarn-ext-factor", "extrapolation", _extrapolation, "X", env="*"),
    Flag("--yarn-attn-factor", "magnitude", _yarn_number, "X", env="*"),
    Flag("--yarn-beta-fast", "beta_fast", _yarn_number, "X", env="*"),
    Flag("--yarn-beta-slow", "beta_slow", _yarn_number, "X", env="*"),
))

ADAPTERS = Group("adapters", (
    Flag("--lora", "lora", values.unscaled, "FILE,...", "GGUF files or PEFT folders", adds=True),
    Flag("--lora-scaled", "lora", values.scaled, "FILE:SCALE,... [SCALE]", adds=True),
    Flag("--lora-init-without-apply", "lora_unapplied"),
    Flag("--control-vector", "control_vectors", values.unscaled, "FILE,...", adds=True),
    Flag("--control-vector-scaled", "control_vectors", values.scaled, "FILE:SCALE,... [SCALE]",
         adds=True),
    Flag("--control-vector-layer-range", "control_vector_layers", _layers, "FIRST LAST"),
))
# fmt: on
