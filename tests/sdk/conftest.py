from collections.abc import Iterator

import pytest

from sdks import DIALECTS, Dialect
from servers import SCENARIO, evenkeel


@pytest.fixture(scope="session")
def mock(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    scenario = tmp_path_factory.mktemp("mock") / "scenario.toml"
    scenario.write_text(SCENARIO)
    with evenkeel("mock", "--scenario", scenario) as url:
        yield url


@pytest.fixture(params=DIALECTS)
def dialect(request: pytest.FixtureRequest) -> Dialect:
    chosen: Dialect = request.param
    return chosen


@pytest.fixture(params=["plain", "streamed"])
def stream(request: pytest.FixtureRequest) -> bool:
    return bool(request.param == "streamed")
