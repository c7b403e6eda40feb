"""As much of the examples in deploy/ as can be checked with no Docker engine, service manager or cluster."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest

from cluster import CONFIG_MAPS, DEPLOY, OBJECTS, README, pod_of
from gateway import KEY, ROOT, Gateway
from servers import EVENKEEL, evenkeel

ENV = {"EVENKEEL_KEYS": KEY, "MONITOR_KEY": "mk-prometheus", "OPENAI_API_KEY": "sk-stored"}
UNIT = (DEPLOY / "systemd/evenkeel.service").read_text()
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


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


@pytest.mark.parametrize(("kind", "name"), OBJECTS)
def test_kubernetes_objects_fit_their_schemas(kind: str, name: str) -> None:
    kubernetes_validate.validate(OBJECTS[kind, name], "1.37", strict=True)


@pytest.mark.parametrize("name", [name for kind, name in OBJECTS if kind == "Service"])
def test_each_service_leads_to_a_containers_port(name: str) -> None:
    service = OBJECTS["Service", name]["spec"]
    [port], [container] = service["ports"], pod_of(service["selector"]["app"])["containers"]
    assert container["ports"] == [{"name": port["targetPort"], "containerPort": port["port"]}]


def test_the_pods_gateway_listens_on_its_containers_port() -> None:
    port = pod_of("evenkeel")["containers"][0]["ports"][0]["containerPort"]
    assert tomllib.loads(CONFIG_MAPS["evenkeel"]["evenkeel.toml"])["server"]["listen"] == f"0.0.0.0:{port}"


def test_every_grace_period_covers_the_default_drain() -> None:
    [minutes] = re.findall(r"`drain_timeout` \| (\d+)m ", (ROOT / "docs/reference/config.md").read_text())
    pod = pod_of("evenkeel")
    on_kubernetes = (
        pod["terminationGracePeriodSeconds"] - pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    )
    on_systemd, on_docker = map(int, re.findall(r"(?:TimeoutStopSec=|--stop-timeout )(\d+)", UNIT + README))
    assert min(on_kubernetes, on_systemd, on_docker) > 60 * int(minutes)
