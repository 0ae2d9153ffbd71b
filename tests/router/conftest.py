import os

import pytest
from huggingface_hub import constants


@pytest.fixture(scope="module", autouse=True)
def _no_cached_models(tmp_path_factory):
    """The router lists the caches, and this machine's may hold anything."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in "HF_HUB_CACHE", "STRETTO_CACHE", "LLAMA_CACHE":
            patch.setenv(variable, str(tmp_path_factory.mktemp("cache")))
        patch.setattr(constants, "HF_HUB_CACHE", os.environ["HF_HUB_CACHE"])  # read on import
        yield
