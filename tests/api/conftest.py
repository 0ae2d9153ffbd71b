import pytest
from support.models import tiny_variant
from support.server import serving


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The tiny model, whose file recommends a temperature and a top-k."""
    sampling = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20}
    path = tiny_variant(tmp_path_factory.mktemp("model") / "tiny.gguf", sampling)
    with serving("-m", path, "-c", 256, "-t", 1, "--spec-type", "none") as server:
        yield server
