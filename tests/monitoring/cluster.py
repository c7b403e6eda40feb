"""Runs the containers of deploy/kubernetes as local processes, with their own arguments, variables and volumes."""

import contextlib
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gateway import ROOT

DEPLOY = ROOT / "deploy"
README = (DEPLOY / "README.md").read_text().replace("\\\n", "")
OBJECTS = {
    (one["kind"], one["metadata"]["name"]): one
    for file in sorted((DEPLOY / "kubernetes").iterdir())
    for one in yaml.safe_load_all(file.read_text())
}
# What the README's commands make, so that a manifest can use nothing else.
SECRETS = {
    name: {key: f"{key}-secret" for key in re.findall(r"--from-literal=(\w+)", flags)}
    for name, flags in re.findall(r"kubectl create secret generic (\S+)(.*)", README)
}
CONFIG_MAPS = {name: one["data"] for (kind, name), one in OBJECTS.items() if kind == "ConfigMap"} | {
    name: {Path(file).name: (ROOT / file).read_text()}
    for name, file in re.findall(r"kubectl create configmap (\S+) --from-file=(\S+)", README)
}


def pod_of(name: str) -> dict[str, Any]:
    workload = OBJECTS.get(("Deployment", name)) or OBJECTS["StatefulSet", name]
    return workload["spec"]["template"]["spec"]


def until(is_so: Callable[[], object]) -> None:
    """A refused connection counts as not yet."""
    for _ in range(1200):
        with contextlib.suppress(OSError):
            if is_so():
                return
        time.sleep(0.05)
    raise AssertionError("it did not happen in a minute")


def files_of(volume: dict[str, Any]) -> dict[str, str]:
    if "configMap" in volume:
        return dict(CONFIG_MAPS[volume["configMap"]["name"]])
    if "secret" not in volume:
        return {}
    secret = SECRETS[volume["secret"]["secretName"]]
    return {item["path"]: secret[item["key"]] for item in volume["secret"].get("items", [])} or secret


@dataclass
class Container:
    process: subprocess.Popen[bytes]
    root: Path

    def output(self) -> str:
        return (self.root / "stdout").read_text()


@contextlib.contextmanager
def container(name: str, program: str, flags: list[str], root: Path, local: dict[str, str]) -> Iterator[Container]:
    """`root` stands for its file system, `flags` keep it on loopback, and `local` replaces each outside address."""
    pod = pod_of(name)
    [spec] = pod["containers"]

    def localised(text: str) -> str:
        for outside, ours in {"/etc/": f"{root}/etc/", "/var/": f"{root}/var/", **local}.items():
            text = text.replace(outside, ours)
        assert "https://" not in text
        return text

    def expanded(text: str) -> str:
        return localised(re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], text))

    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    for mount in spec["volumeMounts"]:
        folder = Path(localised(mount["mountPath"]))
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files_of(volumes.get(mount["name"], {})).items():
            (folder / file).write_text(localised(text))
    env = {"XDG_STATE_HOME": f"{root}/var/lib"}
    for variable in spec.get("env", []):
        source = variable.get("valueFrom", {}).get("secretKeyRef")
        env[variable["name"]] = SECRETS[source["name"]][source["key"]] if source else expanded(variable["value"])

    command = [program, *map(expanded, spec["args"]), *flags]
    with (root / "stdout").open("w") as stdout, subprocess.Popen(command, env=env, stdout=stdout) as process:
        try:
            yield Container(process, root)
        finally:
            process.kill()
