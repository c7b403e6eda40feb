"""As much of the examples in deploy/ as can be checked with no Docker engine, service manager or cluster."""

import json
import re
import subprocess
import tomllib
import urllib.request
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from gateway import KEY, ROOT, Gateway
from servers import EVENKEEL, evenkeel

DEPLOY = ROOT / "deploy"
ENV = {"EVENKEEL_KEYS": KEY, "OPENAI_API_KEY": "sk-stored"}
UNIT = (DEPLOY / "systemd/evenkeel.service").read_text()
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
OBJECTS = {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes/evenkeel.yaml").read_text())}


def install(config: str, arguments: list[str], folder: Path, mock: str) -> list[str]:
    """Writes `config` with `folder` for /etc and the mock for OpenAI, and gives the arguments to match."""
    (folder / "evenkeel").mkdir(exist_ok=True)
    config = config.replace("/etc/", f"{folder}/").replace("https://api.openai.com", mock)
    assert "https://" not in config
    (folder / "evenkeel/evenkeel.toml").write_text(config)
    return [argument.replace("/etc/", f"{folder}/") for argument in arguments]


def test_systemd_accepts_the_unit(tmp_path: Path) -> None:
    unit = tmp_path / "evenkeel.service"
    unit.write_text(UNIT.replace("/usr/local/bin/evenkeel", str(Path(EVENKEEL).resolve())))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    # An unknown key is only a warning.
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def test_the_units_commands_run(tmp_path: Path, mock: str) -> None:
    config = (DEPLOY / "evenkeel.toml").read_text()
    serve, check = (install(config, one.split(), tmp_path, mock) for one in re.findall("bin/evenkeel (.*)", UNIT))
    with evenkeel(*serve, **ENV) as url:
        assert Gateway(url).chat() == 200
        subprocess.run([EVENKEEL, *check], env=ENV, check=True)


def test_the_images_command_runs_and_its_rust_is_ours(tmp_path: Path, mock: str) -> None:
    command = json.loads(DOCKERFILE.split("\nCMD ")[1])
    listen = command.index("--listen")
    del command[listen : listen + 2]
    with evenkeel(*install((DEPLOY / "evenkeel.toml").read_text(), command, tmp_path, mock), **ENV) as url:
        assert Gateway(url).chat() == 200
    rust = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["rust-version"]
    assert f"FROM rust:{rust}-" in DOCKERFILE


@pytest.mark.parametrize("kind", OBJECTS)
def test_kubernetes_objects_fit_their_schemas(kind: str) -> None:
    kubernetes_validate.validate(OBJECTS[kind], "1.37", strict=True)


def test_the_pods_gateway_passes_its_probes_and_has_time_to_drain(tmp_path: Path, mock: str) -> None:
    pod = OBJECTS["Deployment"]["spec"]["template"]["spec"]
    [container], config = pod["containers"], OBJECTS["ConfigMap"]["data"]["evenkeel.toml"]
    (tmp_path / "evenkeel-keys").mkdir()
    (tmp_path / "evenkeel-keys/openai").write_text("sk-stored")
    env = {variable["name"]: KEY for variable in container["env"]}
    with evenkeel(*install(config, container["args"], tmp_path, mock), **env) as url:
        assert Gateway(url).chat() == 200
        for probe in ["livenessProbe", "readinessProbe"]:
            with urllib.request.urlopen(url + container[probe]["httpGet"]["path"]) as reply:
                assert reply.read() == b"ok\n"

    server = tomllib.loads(config)["server"]
    assert server["listen"] == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    needed = container["lifecycle"]["preStop"]["sleep"]["seconds"] + int(server["drain_timeout"].removesuffix("s"))
    assert pod["terminationGracePeriodSeconds"] > needed
