"""What the status page tells an on-call engineer during each kind of incident, in headless Chromium."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Locator, Page, expect

from gateway import Gateway
from incident import BAD_KEY, GOOD_KEY, Provider, burst, call, closed_port, traffic
from servers import evenkeel
from test_page import give_key

Serve = Callable[..., str]
CLASSIC = 'retry.max_attempts = 1\nbreaker = { min_throughput = 3, break_duration = "1s" }'


@pytest.fixture
def primary() -> Iterator[Provider]:
    with Provider() as provider:
        yield provider


@pytest.fixture
def backup() -> Iterator[Provider]:
    with Provider() as provider:
        yield provider


@pytest.fixture
def serve(page: Page, tmp_path: Path) -> Iterator[Serve]:
    """Starts a gateway over `primary` and maybe `backup`, and opens its page. `own` is for each deployment."""
    with contextlib.ExitStack() as stack:

        def start(*urls: str, top: str = "", own: str = "", key: str = "") -> str:
            named = zip(["primary", "backup"], urls, strict=False)
            tables = [f'[deployments.{name}]\nbase_url = "{url}"\n{own}' for name, url in named]
            (tmp_path / "evenkeel.toml").write_text("\n".join([top, *tables]))
            gateway = stack.enter_context(evenkeel("serve", "--config", tmp_path / "evenkeel.toml", TEAM=GOOD_KEY))
            page.goto(f"{gateway}/_evenkeel/")
            if key:
                give_key(page, key)
            expect(page.locator("#live")).to_have_text("Live")
            return gateway

        yield start


def row(page: Page, name: str) -> Locator:
    return page.locator("#deployments li", has=page.get_by_role("heading", name=name))


def state(page: Page, name: str = "primary") -> Locator:
    return row(page, name).locator(".pill")


def headline(page: Page) -> Locator:
    return page.locator("#verdict h1")


def metrics(url: str) -> str:
    return Gateway(url).send("/metrics")[1]


def refresh(page: Page) -> None:
    """Waits until a status that was asked for after now has been drawn. The next request shows that it has."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.url.endswith("status?history"))


def test_a_hanging_primary_is_stalled_and_its_lost_callers_are_counted(
    page: Page, serve: Serve, primary: Provider
) -> None:
    url = serve(primary.url)
    assert call(url) == 200
    primary.mode = "hang"
    assert burst(url, 79, patience=5) == [None] * 79

    expect(page.locator("#totals")).to_contain_text("0 failed and 79 gave up, of 80 requests")
    expect(page.locator("#totals .figure").first).to_have_text("1.3%")
    expect(headline(page)).to_have_text("primary is stalled")
    expect(headline(page)).to_have_class("bad")
    expect(state(page)).to_have_text("stalled")
    expect(page.locator("#verdict")).to_contain_text("79 callers gave up")
    expect(page.locator("#failures")).to_contain_text(re.compile("gave up.*79"))
    assert 'evenkeel_deployment_state{deployment="primary",state="stalled"} 1' in metrics(url)

    primary.mode = "answer"
    assert call(url) == 200
    expect(state(page)).to_have_text("healthy")


def test_a_deployment_that_has_never_answered_is_never_healthy(page: Page, serve: Serve, primary: Provider) -> None:
    primary.mode = "hang"
    url = serve(primary.url)
    with traffic(url, 1):
        expect(state(page)).not_to_have_text("idle")
        assert state(page).text_content() in ["pending", "silent"]
        expect(headline(page)).to_have_text("primary is not answering")


def test_a_backup_takes_over_from_a_hanging_primary_and_no_caller_is_lost(
    page: Page, serve: Serve, primary: Provider, backup: Provider
) -> None:
    url = serve(primary.url, backup.url)
    assert burst(url, 30) == [200] * 30
    primary.mode = "hang"
    with traffic(url, 6):
        expect(headline(page)).to_have_text("primary is stalled; backup has taken over")
        expect(headline(page)).to_have_class("warn")
        expect(row(page, "backup")).to_contain_text("Has taken over from primary")
        expect(page.locator("#verdict")).to_contain_text("Callers saw no failure")
        expect(page.locator("#totals .figure").first).to_have_text("100%")
        assert 'evenkeel_taken_over{deployment="primary",by="backup"} 1' in metrics(url)

        primary.mode = "answer"
        expect(headline(page)).to_have_text("All is well")
        expect(row(page, "backup")).not_to_contain_text("taken over")


def test_a_slow_primary_is_called_slow(page: Page, serve: Serve, primary: Provider, backup: Provider) -> None:
    url = serve(primary.url, backup.url)
    assert burst(url, 30) == [200] * 30
    primary.seconds = 8
    with traffic(url, 6):
        expect(headline(page)).to_have_text("primary is slow; backup has taken over")


@pytest.mark.parametrize("breaker", ["", CLASSIC], ids=["default", "classic"])
def test_a_dead_primary_is_down_until_it_answers(
    page: Page, serve: Serve, primary: Provider, backup: Provider, breaker: str
) -> None:
    primary.mode = "fail"
    url = serve(primary.url, backup.url, top=breaker)
    assert [call(url) for _ in range(3)] == [200] * 3
    # By now its break has ended, and no call has come to probe it.
    refresh(page)
    expect(row(page, "primary")).not_to_contain_text("Next try")
    assert headline(page).text_content() == "primary is down; backup has taken over"

    primary.mode = "answer"
    assert call(url) == 200
    expect(state(page)).not_to_have_text("down")


def test_one_call_is_enough_to_show_a_primary_that_cannot_be_reached(
    page: Page, serve: Serve, backup: Provider
) -> None:
    with closed_port() as port:
        assert call(serve(f"http://127.0.0.1:{port}/v1", backup.url)) == 200
        expect(headline(page)).to_have_text("primary is down; backup has taken over")


def test_callers_who_wait_for_a_recovery_are_shown(page: Page, serve: Serve, primary: Provider) -> None:
    primary.mode = "fail"
    url = serve(primary.url, top='breaker.wait_out = "1m"')
    with traffic(url, 8):
        expect(row(page, "primary")).to_contain_text(re.compile(r"\d calls are waiting for it"))
        expect(headline(page)).to_have_text("primary is down")


def test_a_limit_that_was_found_is_named(page: Page, serve: Serve, primary: Provider) -> None:
    primary.places, primary.seconds = threading.Semaphore(4), 0.5
    with traffic(serve(primary.url), 30):
        expect(headline(page)).to_have_text(re.compile(r"primary is limited to \d at once"))
        expect(row(page, "primary")).to_contain_text(re.compile(r"\d+ waiting"))


def test_a_used_up_spend_limit_is_the_headline(page: Page, serve: Serve, primary: Provider) -> None:
    url = serve(primary.url, top="spend.limit = 1.5", own="price = { input = 1000, output = 1000 }")
    assert [call(url) == 200 for _ in range(3)] == [True, True, False]
    expect(headline(page)).to_have_text("The spend limit is used up")
    expect(page.locator("#verdict")).to_contain_text("$2.00 of $1.50 is spent")
    assert "evenkeel_spend_limit_used_up 1" in metrics(url)


def test_a_clients_used_up_budget_is_its_headline(page: Page, serve: Serve, primary: Provider) -> None:
    team = 'clients.search = { key_env = "TEAM", spend = { limit = 1.5, per = "month" } }'
    url = serve(primary.url, top=team, own="price = { input = 1000, output = 1000 }", key=GOOD_KEY)
    assert [call(url) == 200 for _ in range(3)] == [True, True, False]
    expect(headline(page)).to_have_text("The monthly budget of search is used up")
    expect(page.locator("#verdict")).to_contain_text(
        re.compile(r"\$2.00 of \$1.50 is spent this month.* until .*\d:\d\d")
    )


def test_tokens_with_no_price_are_not_shown_as_free(page: Page, serve: Serve, primary: Provider) -> None:
    url = serve(primary.url, top='clients.search.key_env = "TEAM"', own='model = "home-made"', key=GOOD_KEY)
    assert call(url) == 200
    expect(page.locator("#clients")).to_contain_text("1,000 tokens with no price")
    expect(page.locator("#clients")).not_to_contain_text("$")


@pytest.mark.parametrize(
    ("top", "own", "words"), [("", "concurrency = 1", "Queued for primary"), ("concurrency = 1", "", "Queued")]
)
def test_a_caller_who_gave_up_in_a_queue_has_that_on_its_time_line(
    page: Page, serve: Serve, primary: Provider, top: str, own: str, words: str
) -> None:
    primary.mode = "hang"
    url = serve(primary.url, top=f'[clients.search]\nkey_env = "TEAM"\n{top}', own=own, key=GOOD_KEY)
    with traffic(url, 1):
        expect(row(page, "primary")).to_contain_text(re.compile("1 (of 1 )?in flight"))
        assert call(url, patience=1) is None
        page.locator("#requests button").click()
        # On a busy machine, the gateway's own work takes long enough to be shown as a wait.
        stages = page.locator("#timeline .words").filter(has_not_text=re.compile("^Waited$"))
        expect(stages).to_have_text([words, "No provider was called: the caller gave up"])


def test_a_hang_that_the_backup_covered_is_among_the_failures(
    page: Page, serve: Serve, primary: Provider, backup: Provider
) -> None:
    url = serve(primary.url, backup.url)
    assert burst(url, 30) == [200] * 30
    primary.mode = "hang"
    assert call(url) == 200
    expect(page.locator("#failures li")).to_contain_text([re.compile("attempt.*primary.*another attempt answered")])


def test_a_lost_redis_is_the_headline_until_something_worse_is(page: Page, serve: Serve, primary: Provider) -> None:
    with closed_port() as port:
        url = serve(primary.url, top=f'{CLASSIC}\nfleet.url = "redis://127.0.0.1:{port}"')
        assert call(url) == 200
        expect(state(page)).to_have_text("healthy")
        expect(headline(page)).to_have_text("The fleet's Redis cannot be reached")

        primary.mode = "fail"
        assert 200 not in burst(url, 4)
        expect(headline(page)).to_have_text("primary is down")
        expect(page.locator("#verdict")).to_contain_text("Also: The fleet's Redis cannot be reached.")


def test_one_callers_bad_key_is_not_the_providers_trouble(page: Page, serve: Serve, primary: Provider) -> None:
    url = serve(primary.url, own="forward_key = true")
    assert [call(url, key=BAD_KEY) for _ in range(10)] == [401] * 10
    expect(page.locator("#totals")).to_contain_text("10 failed")
    expect(headline(page)).to_have_text("Some requests are failing")
    expect(state(page)).to_have_text("idle")
    expect(row(page, "primary")).to_contain_text("refused a caller's own key")

    assert call(url) == 200
    expect(state(page)).to_have_text("healthy")


def test_the_root_address_leads_to_the_page_and_is_no_request(page: Page, serve: Serve, primary: Provider) -> None:
    url = serve(primary.url)
    assert page.request.get(f"{url}/favicon.ico").ok
    assert [page.request.get(f"{url}/{file}").status for file in ["robots.txt", "apple-touch-icon.png"]] == [200, 404]
    page.goto(url)
    expect(page).to_have_url(f"{url}/_evenkeel/")
    refresh(page)
    assert headline(page).text_content() == "Waiting for the first call"


def test_a_queue_does_not_break_a_name_on_a_phone(page: Page, serve: Serve, primary: Provider) -> None:
    page.set_viewport_size({"width": 360, "height": 740})
    primary.mode = "hang"
    with traffic(serve(primary.url, own="concurrency = 10"), 40):
        expect(row(page, "primary")).to_contain_text("10 of 10 in flight, 30 waiting")
        name = page.get_by_role("heading", name="primary", exact=True).bounding_box()
        assert name and name["height"] < 30
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("part", ["#verdict h1", "#totals .quiet", "#deployments h3", "#failures .kind", "#about"])
def test_refreshing_keeps_a_selection(page: Page, serve: Serve, primary: Provider, part: str) -> None:
    url = serve(primary.url, own="forward_key = true")
    assert call(url, key=BAD_KEY) == 401
    expect(page.locator("#failures")).to_contain_text("auth")
    page.locator(part).first.select_text()
    selected = page.evaluate("getSelection().toString()")

    assert call(url) == 200
    expect(state(page)).to_have_text("healthy")
    assert selected and page.evaluate("getSelection().toString()") == selected


def test_selected_text_that_is_out_of_date_is_said_to_be(page: Page, serve: Serve, primary: Provider) -> None:
    url = serve(primary.url)
    headline(page).select_text()
    assert call(url) == 200
    expect(page.locator("#held")).to_be_visible()

    page.evaluate("getSelection().removeAllRanges()")
    expect(headline(page)).to_have_text("All is well")
    expect(page.locator("#held")).to_be_hidden()
