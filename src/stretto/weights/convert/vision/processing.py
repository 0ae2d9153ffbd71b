"""A checkpoint's settings for preparing images and videos, as keys of its projector's file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from stretto.core.fields import Fields
from stretto.weights.convert.config import Count
from stretto.weights.convert.text_files import Json, JsonFile, read_json
from stretto.weights.mmproj_keys import LLAMA_CPP, OURS

_HALVES = [0.5] * 3, [0.5] * 3
_CLIP = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
_UNCHANGED = [0.0] * 3, [1.0] * 3
_USUAL_MOMENTS = {"idefics3": _HALVES, "gemma3": _HALVES, "gemma4v": _UNCHANGED}

_Channels = Annotated[list[float], Field(min_length=3, max_length=3)]


class _Size(Fields):
    shortest_edge: Count | None = None
    longest_edge: Count | None = None
    min_pixels: Count | None = None
    max_pixels: Count | None = None
    height: Count | None = None


class _Sampling(Fields):
    fps: PositiveFloat | None = None
    max_frames: Count | None = None


class _Processor(JsonFile, _Sampling):
    """Of images or of videos. What is absent is left to the family's defaults."""

    do_normalize: bool = True
    image_mean: _Channels | float | None = None
    image_std: _Channels | float | None = None
    resample: Annotated[int, Field(ge=0, le=5)] | None = None
    size: _Size | Count = Field(default_factory=_Size)
    min_pixels: Count | None = None
    max_pixels: Count | None = None
    do_image_splitting: bool | None = None
    do_pad: bool = False
    min_patches: Count | None = None
    max_patches: Count | None = None
    max_soft_tokens: Count | None = None
    num_frames: Count | None = None
    image_grid_pinpoints: list[tuple[Count, Count]] | None = None
    video_sampling: _Sampling = Field(default_factory=_Sampling)

    @property
    def edges(self) -> _Size:
        return self.size if isinstance(self.size, _Size) else _Size(shortest_edge=self.size)

    @property
    def pixels(self) -> tuple[int | None, int | None]:
        """Qwen has spelled its bounds in three ways."""
        return (
            self.min_pixels or self.edges.shortest_edge or self.edges.min_pixels,
            self.max_pixels or self.edges.longest_edge or self.edges.max_pixels,
        )


class _Half(Fields):
    tokens_per_second: PositiveFloat | None = None
    use_bidirectional_attention: str | bool | None = None


class _Model(JsonFile):
    vision_config: _Half = Field(default_factory=_Half)
    text_config: _Half = Field(default_factory=_Half)
    image_grid_pinpoints: list[tuple[Count, Count]] | None = None
    min_dynamic_patch: Count | None = None
    max_dynamic_patch: Count | None = None


def processing_keys(folder: Path, projector_type: str) -> dict[str, Any]:
    """The keys are whole. They have llama.cpp's names, where it has any."""
    image = _processor(folder, "image_processor", "preprocessor_config.json")
    video = _processor(folder, "video_processor", "video_preprocessor_config.json")
    model = _Model.read(folder / "config.json")
    mean, std = _USUAL_MOMENTS.get(projector_type, _CLIP)
    if image.do_normalize:
        mean, std = _channels(image.image_mean, mean), _channels(image.image_std, std)
    else:
        mean, std = _UNCHANGED
    keys = {
        LLAMA_CPP + "image_mean": mean,
        LLAMA_CPP + "image_std": std,
        OURS + "resample": image.resample,
    }
    if projector_type in _FAMILIES:
        keys |= _FAMILIES[projector_type](image, video, model)
    return {key: value for key, value in keys.items() if value is not None}


def _processor(folder: Path, part: str, older_file: str) -> _Processor:
    path = folder / "processor_config.json"
    if (content := read_json(path, required=False).get(part)) is None:
        path = folder / older_file
        content = read_json(path, required=False)
    return _Processor.of(path, content)


def _channels(given: list[float] | float | None, usual: list[float]) -> list[float]:
    return [given] * 3 if isinstance(given, float) else given or usual


def _smolvlm(image: _Processor, video: _Processor, model: _Model) -> Json:
    sampling = video.video_sampling if video.video_sampling.fps else image.video_sampling
    return {
        LLAMA_CPP + "preproc_image_size": image.edges.longest_edge,
        OURS + "splits": image.do_image_splitting,
        OURS + "video_rate": sampling.fps or video.fps,
        OURS + "video_max_frames": sampling.max_frames or video.num_frames,
    }


def _qwen(image: _Processor, video: _Processor, model: _Model) -> Json:
    return {
        LLAMA_CPP + "image_min_pixels": image.pixels[0],
        LLAMA_CPP + "image_max_pixels": image.pixels[1],
        OURS + "video_min_pixels": video.pixels[0],
        OURS + "video_max_pixels": video.pixels[1],
        OURS + "video_rate": video.fps,
        OURS + "video_max_frames": video.max_frames,
        OURS + "positions_per_second": model.vision_config.tokens_per_second,
    }


def _gemma4(image: _Processor, video: _Processor, model: _Model) -> Json:
    return {
        OURS + "image_tokens": image.max_soft_tokens,
        OURS + "video_frame_tokens": video.max_soft_tokens,
        OURS + "video_max_frames": video.num_frames,
        OURS + "both_ways": model.text_config.use_bidirectional_attention == "vision",
    }


def _internvl(image: _Processor, video: _Processor, model: _Model) -> Json:
    return {
        LLAMA_CPP + "preproc_min_tiles": image.min_patches or model.min_dynamic_patch,
        LLAMA_CPP + "preproc_max_tiles": image.max_patches or model.max_dynamic_patch,
    }


def _pixtral(image: _Processor, video: _Processor, model: _Model) -> Json:
    return {LLAMA_CPP + "preproc_image_size": image.edges.longest_edge}


def _llava(image: _Processor, video: _Processor, model: _Model) -> Json:
    if canvases := image.image_grid_pinpoints or model.image_grid_pinpoints:
        return {
            LLAMA_CPP + "image_grid_pinpoints": [side for canvas in canvases for side in canvas],
            LLAMA_CPP + "mm_patch_merge_type": "spatial_unpad",
        }
    fit = "pad" if image.do_pad else "stretch" if image.edges.height else "crop"
    return {OURS + "fit": fit, OURS + "shortest_edge": image.edges.shortest_edge}


_FAMILIES: dict[str, Callable[[_Processor, _Processor, _Model], Json]] = {
    "gemma4v": _gemma4,
    "idefics3": _smolvlm,
    "internvl": _internvl,
    "mlp": _llava,
    "pixtral": _pixtral,
    "qwen2vl_merger": _qwen,
    "qwen2.5vl_merger": _qwen,
    "qwen3vl_merger": _qwen,
}
