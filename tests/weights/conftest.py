from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_api
from support.hub import stand_in


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with stand_in() as server:
        url = server.url
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.delenv("HF_TOKEN", raising=False)
        for name in "STRETTO", "LLAMA":
            monkeypatch.setenv(f"{name}_CACHE", str(tmp_path / name.lower()))
        yield SimpleNamespace(server=server, paths=server.paths, folder=tmp_path, url=url)
