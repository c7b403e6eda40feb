"""These tests are of the installed wheel. Run them with `.ci/packages`."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import Provider


@pytest.fixture(autouse=True)
def isolated(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture
def provider() -> Iterator[Provider]:
    with Provider() as server:
        yield server
