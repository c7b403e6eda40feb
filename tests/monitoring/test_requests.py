"""Finding a request, and who spent what, on the status page."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page, expect

from gateway import ADMIN_KEY, KEY, Gateway, running
from test_page import MARKUP, give_key


@pytest.fixture
def teams(tmp_path: Path, mock: str) -> Iterator[Gateway]:
    """`search` has had one request rescued and one fail. The unnamed key has made one too."""
    with running(tmp_path, mock) as gateway:
        search = Gateway(gateway.url, "ck-search")
        assert [search.chat(MARKUP, caller_id=MARKUP), search.chat("lonely"), gateway.chat()] == [200, 500, 200]
        yield gateway


def open_as(page: Page, gateway: Gateway, key: str) -> None:
    page.goto(f"{gateway.url}/_evenkeel/")
    give_key(page, key)
    expect(page.locator("#live")).to_have_text("Live")


def test_an_admin_sees_every_client_and_a_client_only_itself(page: Page, teams: Gateway) -> None:
    open_as(page, teams, ADMIN_KEY)
    expect(page.locator("#clients h3")).to_have_text(["search", "support"])
    expect(page.locator("#clients li").first).to_contain_text("2 requests, 1 failed")
    expect(page.locator("#clients li").first).to_contain_text("of $50.00 left")
    expect(page.locator("#requests button")).to_have_count(3)

    for key, clients, requests in [("ck-support", ["support"], 0), (KEY, [], 1)]:
        page.get_by_text("Forget key").click()
        give_key(page, key)
        expect(page.locator("#requests li")).to_have_count(1)
        expect(page.locator("#requests button")).to_have_count(requests)
        expect(page.locator("#clients h3")).to_have_text(clients)
        assert "search" not in page.locator("main").inner_text()


def test_a_request_is_found_by_its_time_outcome_or_id(page: Page, teams: Gateway) -> None:
    open_as(page, teams, ADMIN_KEY)
    rows = page.locator("#requests button")
    page.get_by_label("Around").fill(time.strftime("%H:%M", time.localtime(time.time() - 3600)))
    expect(page.locator("#requests")).to_contain_text("That time is before this gateway started")
    page.get_by_label("Around").fill(time.strftime("%H:%M"))
    expect(rows).to_have_count(3)
    page.get_by_label("Show").select_option("failed")
    expect(rows).to_contain_text(["lonely"])
    expect(rows).to_have_count(1)
    # An id is found whatever else is set.
    page.get_by_label("Around").fill(time.strftime("%H:%M", time.localtime(time.time() - 3600)))
    expect(rows).to_have_count(0)
    page.locator("#search [name=request]").fill(MARKUP)
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text([MARKUP])
    page.locator("#search [name=request]").fill("unknown")
    expect(page.locator("#requests")).to_contain_text("matches that id. One that is still running is listed when it")
    page.get_by_role("button", name="Clear").click()
    expect(rows).to_have_count(3)


def test_there_are_more_rows_and_part_of_a_name_finds_its_own(page: Page, teams: Gateway) -> None:
    assert [teams.chat("common") for _ in range(30)] == [200] * 30
    open_as(page, teams, ADMIN_KEY)
    rows, more = page.locator("#requests button"), page.get_by_role("button", name="Show more")
    expect(rows).to_have_count(20)
    more.click()
    expect(rows).to_have_count(33)
    expect(more).to_be_hidden()
    page.mouse.move(0, 0)
    page.locator("#search [name=client]").fill("SEA")
    expect(rows).to_have_count(2)
    page.locator("#search [name=model]").fill("lone")
    expect(rows).to_have_count(1)


@pytest.mark.parametrize("reach", ["focus", "hover"])
def test_the_list_holds_still_under_the_keyboard_or_the_mouse(page: Page, teams: Gateway, reach: str) -> None:
    open_as(page, teams, ADMIN_KEY)
    rows = page.locator("#requests button")
    getattr(rows.filter(has_text=MARKUP), reach)()
    expect(page.locator("#still")).to_be_visible()
    assert teams.chat() == 200
    for _ in range(3):
        page.wait_for_event("request", lambda request: "requests?" in request.url)
    assert rows.count() == 3
    if reach == "focus":
        page.keyboard.press("Enter")
        expect(page.locator("#timeline h3")).to_contain_text(MARKUP)

    page.locator("#search [name=request]").click()
    expect(page.locator("#still")).to_be_hidden()
    expect(rows).to_have_count(4)


def test_a_months_usage_is_shown_to_each_as_far_as_it_is_theirs(page: Page, teams: Gateway) -> None:
    open_as(page, teams, ADMIN_KEY)
    names = page.locator("#usage .names")
    expect(page.locator("#usage")).to_contain_text(f"search{MARKUP}")
    expect(page.locator("main img")).to_have_count(0)
    page.locator("#usage-of [name=by]").select_option("client")
    expect(names).to_have_text(["Total", "search", "No named client"])
    expect(page.locator("#usage li").first).to_contain_text(
        re.compile(r"\d calls.* tokens in.*\$0\.\d+ spent, .* wasted")
    )
    page.get_by_label("Month").select_option(index=13)
    expect(page.locator("#usage")).to_have_text("Nothing was billed in this month.")

    page.get_by_text("Forget key").click()
    give_key(page, KEY)
    expect(names.last).to_contain_text("No named client")
    assert "search" not in page.locator("#usage").inner_text()


@pytest.mark.parametrize("width", [360, 1200])
def test_a_time_line_shows_each_attempt_and_fits_the_screen(page: Page, teams: Gateway, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    open_as(page, teams, "ck-search")
    page.locator("#requests button", has_text=MARKUP).click()
    timeline = page.locator("#timeline")
    expect(timeline.locator("h3")).to_contain_text(MARKUP)
    expect(timeline.locator("li")).to_contain_text(["primary: server_error (HTTP 500)", "backup: answered"])
    expect(timeline.locator("li").last).to_be_in_viewport()
    expect(page.locator("main img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == width
