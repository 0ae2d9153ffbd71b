"""A Hugging Face checkpoint folder: its settings and its tensors."""

from pathlib import Path

from stretto.core.errors import ModelError
from stretto.weights.convert.config import GenerationConfig, ModelConfig
from stretto.weights.convert.files import refuse_pickles, weight_files
from stretto.weights.convert.modules import Modules
from stretto.weights.convert.stored import open_tensors
from stretto.weights.convert.tensors import LazyTensor, Tensors
from stretto.weights.convert.text_files import Json, read_json


def text_config(folder: Path) -> Json:
    """The content of config.json; for a multimodal model, as its text half sees it."""
    if not (folder / "config.json").exists():
        raise ModelError(
            f"{folder} has no config.json; name a checkpoint's folder, or a GGUF file itself"
        )
    outer = read_json(folder / "config.json")
    if isinstance(layer := outer.get("transformer_layer_config"), dict):  # of a drafting head
        return layer | {key: value for key, value in outer.items() if value is not None}
    if not isinstance(inner := outer.get("text_config"), dict):
        return outer
    merged = outer | inner | {"architectures": outer.get("architectures")}
    if outer.get("tie_word_embeddings", outer.get("model_type") == "mistral3"):
        merged["tie_word_embeddings"] = True
    # llama.cpp goes by the wrapper here, whichever Mistral is inside.
    if (outer.get("model_type"), inner.get("model_type")) == ("mistral3", "mistral"):
        merged["model_type"] = "mistral3"
    return merged


class Checkpoint:
    def __init__(self, folder: Path, name: str, config: ModelConfig) -> None:
        self.folder, self.name, self.config = folder, name, config
        self.generation = GenerationConfig.read(folder / "generation_config.json", required=False)
        self.modules = Modules(folder)
        self.tensors: Tensors = {}
        refuse_pickles(folder, [path.name for path in folder.iterdir()])
        for file in weight_files(folder):
            self.tensors |= open_tensors(folder / file)

    def lacks(self, name: str) -> ModelError:
        return ModelError(f"{self.folder} lacks {name}; download it again")

    def misfit(self, name: str, tensor: LazyTensor) -> ModelError:
        return ModelError(
            f"{self.folder}: {name} has the shape {tensor.shape}, which does not fit "
            "config.json; download it again"
        )
