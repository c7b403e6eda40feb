"""Puts the binary in the wheel, and tags the wheel for this platform."""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            sys.exit("error: evenkeel carries a compiled binary, so it cannot be installed with -e")
        # `packages/build` sets this, so that both packages get one binary.
        binary = os.environ.get("EVENKEEL_PACKED_BIN") or compile_binary(Path(self.root))
        build_data["force_include"][binary] = "evenkeel/bin/evenkeel"
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")


def compile_binary(root: Path) -> str:
    built = subprocess.run([sys.executable, root / "packages/compile.py"], stdout=subprocess.PIPE, text=True)
    if built.returncode:
        sys.exit(built.returncode)
    return built.stdout.strip()


def platform_tag() -> str:
    if sys.platform == "darwin":
        oldest = os.environ.get("MACOSX_DEPLOYMENT_TARGET", "11").partition(".")[0]
        tag = f"macosx_{max(int(oldest), 11)}_0_{platform.machine()}"
    else:
        # The binary may need this machine's C library. PyPI refuses a plain `linux` tag.
        tag = min(platform_tags(), key=lambda tag: tag.startswith("linux"))
    return tag
