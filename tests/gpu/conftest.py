import pytest
from support.engines import running

from stretto.backends.cuda import finding


@pytest.fixture
def on_gpu(gpu, monkeypatch):
    monkeypatch.setattr(finding, "open_gpu", lambda *_: gpu.device)
    settings = {"device": "CUDA0", "context": 256, "cache_ram": 8}
    return lambda *arguments, **more: running(*arguments, **settings | more)
