"""The Serve config and the application that it names. No Ray is started."""

from pathlib import Path

import pytest
import yaml

from stretto.cli.cluster import application
from stretto.cli.flags.parser import UsageError


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray's use of Pydantic
def test_the_config_fits_rays_schema_and_names_our_deployments():
    from ray._common.utils import import_attr
    from ray.serve._private.build_app import build_app
    from ray.serve.schema import ServeDeploySchema

    text = (Path(__file__).parents[2] / "deploy/ray-serve.yaml").read_text()
    (config,) = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
    application = import_attr(config.import_path)(config.args)
    built = build_app(application, name=config.name, make_deployment_handle=lambda *_: None)
    assert {each.name for each in built.deployments} == {each.name for each in config.deployments}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "expected only `flags`"),
        ({"flags": ["-m", "model.gguf"]}, "expected only `flags`"),
        ({"flags": "-m 'model.gguf"}, "flags: No closing quotation"),
        ({"flags": "-m model.gguf --port 1"}, "--port: the Serve config sets this"),
        ({"flags": "-m model.gguf --replicas 3"}, "--replicas: the Serve config sets this"),
    ],
)
def test_bad_arguments_are_explained(arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        application(arguments)
