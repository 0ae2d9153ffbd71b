"""A copy of a fixture's Hugging Face folder, to change and convert."""

import json
import shutil

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file, save_file

from stretto.weights import converter_version
from stretto.weights.convert import convert
from stretto.weights.model_file import ModelFile
from support.fixtures import checkpoint


class Variant:
    def __init__(self, name, place):
        self.name, self.folder = name, shutil.copytree(checkpoint(name), place / "variant")

        self._paths = [self.folder / n for n in ("config.json", "model.safetensors")]
        self.config = json.loads(self._paths[0].read_text())
        self.text_config = self.config.get("text_config", self.config)
        self.tensors = load_file(self._paths[1])

    def write(self, name, content):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(content))

    def saved(self):
        self._paths[0].write_text(json.dumps(self.config))
        save_file({n: np.ascontiguousarray(t) for n, t in self.tensors.items()}, self._paths[1])
        return self.folder

    def converted(self, output_type="bf16", name=None):
        convert(
            self.saved(), path := self.folder.parent / "out.gguf", output_type, name or self.name
        )
        return ModelFile.open(path)


def own_keys(file):
    prefix = f"{file.metadata['general.architecture']}."
    return {k.removeprefix(prefix): v for k, v in file.metadata.items() if k.startswith(prefix)}


def assert_same(file, other):
    assert own_keys(file) == own_keys(other)
    assert file.tensors.keys() == other.tensors.keys()
    for name, tensor in file.tensors.items():
        np.testing.assert_array_equal(_values(tensor), _values(other.tensors[name]), name)


def _values(tensor):
    return tensor.data if tensor.format.name == "I64" else tensor.to_floats()


def make_outdated(path):
    """Leaves a converted file as one from before the converter had a version."""
    key, data = converter_version.KEY.encode(), path.read_bytes()
    assert key in data
    path.write_bytes(data.replace(key, key.upper(), 1))
    return data
