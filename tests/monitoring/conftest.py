import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from gateway import SCENARIO, Gateway, running
from servers import evenkeel

expect.set_options(timeout=60_000)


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


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    """CHROMIUM names the browser if it is not `chromium` on the PATH."""
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test if a script throws, or the browser objects to anything but a refused status."""
    with browser.new_context() as context:
        page = context.new_page()
        errors: list[str] = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        is_polled = re.compile(r"/(status|requests|usage)\?").search
        page.on("console", lambda line: is_polled(line.location["url"]) or errors.append(line.text))
        yield page
        assert errors == []
