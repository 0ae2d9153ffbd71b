from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from support.models import write_gguf

from stretto.weights.model_file import ModelFile


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def tensors(tmp_path):
    """Makes arrays into the tensors of a file."""
    paths = (tmp_path / f"{number}.gguf" for number in count())
    return lambda **given: SimpleNamespace(
        **ModelFile.open(write_gguf(next(paths), {}, given)).tensors
    )
