"""How an engine is set up."""

import math
from dataclasses import dataclass, field

from stretto.core.drafting import DraftSettings
from stretto.core.errors import StrettoError

CACHE_TYPES = ("f16", "bf16", "f32", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
OUTPUT_TYPES = ("f16", "bf16", "q8_0", "q4_0")  # of a conversion
ROPE_SCALINGS = ("none", "linear", "yarn")
POOLINGS = ("none", "mean", "cls", "last", "rank")  # in the order of GGUF's numbers
PAGING_POLICIES = ("qk", "drafter", "lru")
COMPRESSION_MODES = ("off", "auto", "always")
LEAST_RESIDENT = 512  # tokens, with context paging
MOST_THREADS = 1024
LARGEST_SCALE = 1e6  # of an adapter or a control vector

Scaled = tuple[str, float]  # a path, and the scale with which it starts
Override = tuple[str, int | float | str]  # a key of the model file, and the value to read there


@dataclass(frozen=True)
class RopeSettings:
    """What is empty or 0 stays as the model has it."""

    scaling: str = ""
    factor: float = 0  # how many times the context is stretched
    base: float = 0
    original_context: int = 0
    extrapolation: float | None = None  # how far fast pairs keep their speed: 1 is YaRN
    magnitude: float = 0  # multiplies the model's own
    beta_fast: float = 0
    beta_slow: float = 0


@dataclass(frozen=True)
class SplitSettings:
    """Which matrices stay on the host when a GPU is used. By default, what does not fit."""

    gpu_blocks: int = -1  # the last so many go to the GPU
    cpu_experts: bool = False
    cpu_expert_blocks: int = 0  # the first so many keep their experts
    tensor_rules: tuple[tuple[str, str], ...] = ()  # a pattern and a device; the first match counts


@dataclass(frozen=True)
class EngineSettings:
    context: int = 0  # tokens in one request; 0 is the model's own limit, if that fits in memory
    parallel: int = 4  # requests that run at once
    threads: int = 0  # 0 is the physical cores that this process may use
    device: str = "cpu"  # or a GPU, as in CUDA0
    split: SplitSettings = SplitSettings()
    batch: int = 512  # tokens in one step
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    cache_ram: int = 8192  # MiB of idle pages and checkpoints; -1 is what memory allows
    cache_dir: str = ""  # of the disk tier; by default the cache folder
    cache_disk: int = -1  # MiB; -1 depends on the free space, and 0 turns the tier off
    context_shift: bool = False
    group_factor: int = 1  # of self-extend; 1 is off
    group_width: int = 512
    pooling: str = ""  # by default the model's own
    lora: tuple[Scaled, ...] = ()
    control_vectors: tuple[Scaled, ...] = ()
    control_vector_layers: tuple[int, int] | None = None  # the first and the last; by default all
    overrides: tuple[Override, ...] = ()
    rope: RopeSettings = RopeSettings()
    draft: DraftSettings = field(default_factory=DraftSettings)
    projector: str = ""  # the path of an `mmproj` file, for images
    spark: bool | None = None  # keep only some experts in memory; None is if they do not all fit
    spark_memory: float = 0  # GiB for the weights then; 0 depends on what is free
    kvflash: int = 0  # the tokens that a sequence attends over; 0 is all, -1 what memory allows
    kvflash_policy: str = "qk"
    kvflash_tau: int = 64  # the fewest tokens between two scorings of the pages
    prefill_compression: str = "off"
    prefill_threshold: int = 4096  # new tokens, from which `auto` compresses
    prefill_keep_ratio: float = 0.2
    prefill_drafter: str = ""  # the small model that scores text

    def __post_init__(self) -> None:
        least = {"context": 0, "parallel": 1, "threads": 0, "batch": 1, "cache_ram": -1}
        least |= {"cache_disk": -1, "group_factor": 1, "group_width": 1}
        least |= {"kvflash": -1, "kvflash_tau": 1, "prefill_threshold": 0}
        for name, bound in least.items():
            value = getattr(self, name)
            if not isinstance(value, int) or value < bound:
                raise StrettoError(f"{name} must be a whole number from {bound} up, not {value!r}")
        if self.threads > MOST_THREADS:
            raise StrettoError(f"threads must be at most {MOST_THREADS}, not {self.threads}")
        if self.group_width % self.group_factor:
            raise StrettoError(
                f"self-extend's width (-gaw {self.group_width}) must be a multiple of its factor "
                f"(-gan {self.group_factor})"
            )
        for kind in self.cache_type_k, self.cache_type_v:
            if kind not in CACHE_TYPES:
                raise StrettoError(
                    f"cache type {kind!r} is not supported; use one of: {', '.join(CACHE_TYPES)}"
                )
        if self.pooling not in ("", *POOLINGS):
            raise StrettoError(
                f"pooling must be one of {', '.join(POOLINGS)}, not {self.pooling!r}"
            )
        for path, scale in (*self.lora, *self.control_vectors):
            if not isinstance(scale, int | float) or not abs(scale) <= LARGEST_SCALE:
                raise StrettoError(
                    f"{path}: its scale must be within ±{LARGEST_SCALE:g}, not {scale!r}"
                )
        if not (isinstance(size := self.spark_memory, int | float) and 0 <= size < math.inf):
            raise StrettoError(f"spark_memory must be a number of GiB, not {size!r}")
        first, last = self.control_vector_layers or (0, 0)
        if not 0 <= first <= last:
            raise StrettoError(f"the control vectors' layers, {first} to {last}, are not a range")
        self._check_long_contexts()

    @property
    def needs_scorer(self) -> bool:
        pages_by_it = self.kvflash != 0 and self.kvflash_policy == "drafter"
        return pages_by_it or self.prefill_compression != "off"

    def _check_long_contexts(self) -> None:
        for name, known in (
            ("kvflash_policy", PAGING_POLICIES),
            ("prefill_compression", COMPRESSION_MODES),
        ):
            if (value := getattr(self, name)) not in known:
                raise StrettoError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        if 0 < self.kvflash < LEAST_RESIDENT:
            raise StrettoError(f"--kvflash must be at least {LEAST_RESIDENT}, not {self.kvflash}")
        if not (isinstance(ratio := self.prefill_keep_ratio, int | float) and 0 < ratio <= 1):
            raise StrettoError(f"--prefill-keep-ratio must be over 0 and at most 1, not {ratio!r}")
        if self.needs_scorer and not self.prefill_drafter:
            is_off = self.prefill_compression == "off"
            mode = "--kvflash-policy drafter" if is_off else "--prefill-compression"
            raise StrettoError(
                f"{mode} needs a small model to score the text; name one with --prefill-drafter"
            )
