from collections.abc import Iterator
from pathlib import Path

import pytest

from gateway import SCENARIO, Gateway, running
from servers import evenkeel


@pytest.fixture(scope="session")
def mock(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    scenario = tmp_path_factory.mktemp("mock") / "scenario.toml"
    scenario.write_text(SCENARIO)
    with evenkeel("mock", "--scenario", scenario) as url:
        yield url


@pytest.fixture
def gateway(tmp_path: Path, mock: str) -> Iterator[Gateway]:
    with running(tmp_path, mock) as started:
        yield started
