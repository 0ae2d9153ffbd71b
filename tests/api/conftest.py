import pytest
from support.models import tiny_variant
from support.scripted import scripted_server
from support.server import serving


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The tiny model, whose file recommends a temperature and a top-k."""
    sampling = {"general.sampling.temp": 0.6, "general.sampling.top_k": 20}
    path = tiny_variant(tmp_path_factory.mktemp("model") / "tiny.gguf", sampling)
    with serving("-m", path, "-c", 256, "-t", 1, "--spec-type", "none") as server:
        yield server


@pytest.fixture(scope="session")
def _scripted():
    with scripted_server(metrics=True) as server:
        yield server


@pytest.fixture
def scripted(_scripted):
    """`say(text)` sets the model's reply; `prompts` lists what it has been asked since."""

    def say(text):
        def script(prompt):
            _scripted.prompts += [] if prompt in _scripted.prompts else [prompt]
            return text

        _scripted.backend.script, _scripted.prompts = script, []

    _scripted.say = say
    say("")
    return _scripted
