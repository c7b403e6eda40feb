"""The status page, in headless Chromium."""

import json
import re
from pathlib import Path
from typing import Literal

import pytest
from playwright.sync_api import Locator, Page, expect

from gateway import ADMIN_KEY, KEY, Gateway, running
from servers import evenkeel

MARKUP = "<img src=x onerror=alert(1)></code><b>&amp;"


def give_key(page: Page, key: str) -> None:
    page.get_by_placeholder("Client key").fill(key)
    page.keyboard.press("Enter")


def watch(page: Page, gateway: Gateway, key: str = KEY) -> None:
    page.goto(f"{gateway.url}/_evenkeel/")
    give_key(page, key)
    expect(page.locator("#live")).to_have_text("Live")


def figure(page: Page, name: str) -> Locator:
    return page.locator("#totals > div", has=page.get_by_text(name, exact=True)).locator(".figure")


def test_the_demo_needs_no_key_and_the_page_asks_for_nothing_but_its_own_files(page: Page) -> None:
    asked: list[str] = []
    page.on("request", lambda request: asked.append(request.url))
    with evenkeel("serve", "--demo") as url:
        page.goto(f"{url}/_evenkeel")
        expect(page.locator("#verdict")).to_contain_text("Waiting for the first call")
        expect(page.locator("#failures")).to_have_text("Nothing has failed.")
        expect(page.locator("#ledger")).to_be_hidden()
        assert not re.search("NaN|undefined|null|Infinity", page.locator("body").inner_html())
        assert [one for one in asked if not one.startswith(f"{url}/_evenkeel")] == []
        assert json.loads(Gateway(url).send("/_evenkeel/status")[1])["total"]["requests"] == 0


def test_a_client_key_is_asked_for_kept_in_the_tab_and_forgotten(page: Page, gateway: Gateway) -> None:
    asked: list[str] = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{gateway.url}/_evenkeel/")
    give_key(page, "ck-wrong")
    expect(page.locator("#refused")).to_be_visible()
    assert "primary" not in page.content()

    give_key(page, f" {KEY} ")
    expect(page.locator("#deployments")).to_contain_text("primary")
    page.reload()
    expect(page.locator("#deployments")).to_contain_text("primary")
    assert KEY not in f"{asked} {page.content()} {page.context.storage_state()}"

    page.get_by_text("Forget key").click()
    expect(page.get_by_placeholder("Client key")).to_be_visible()
    assert "primary" not in page.content()


def test_an_outage_appears_with_its_cause_its_end_and_its_cost(page: Page, gateway: Gateway) -> None:
    watch(page, gateway, ADMIN_KEY)
    assert [gateway.chat() for _ in range(3)] + [gateway.chat("lonely")] == [200, 200, 200, 500]

    expect(figure(page, "Answered")).to_have_text("75.0%")
    total = json.loads(gateway.send("/_evenkeel/status")[1])["total"]
    assert total["wasted_dollars"] > 0.01
    expect(figure(page, "Wasted")).to_have_text(re.compile(r"\$0\.\d\d"))
    assert float(figure(page, "Wasted").inner_text()[1:]) == pytest.approx(total["wasted_dollars"], abs=0.006)
    expect(figure(page, "Rescued")).to_have_text("3")
    expect(figure(page, "Retried")).to_have_text(f"{25 * total['retried']}.0%")
    expect(page.locator("#totals")).to_contain_text("of $500.00 left")

    expect(page).to_have_title("primary is down; backup has taken over · evenkeel")
    primary, backup = page.locator("#deployments li").all()
    expect(primary).to_contain_text(re.compile(r"Breaker open.*\(server_error\)\. Next try in \d+ min.*, at \d+:\d\d"))
    expect(backup).to_contain_text("of 900K left")
    expect(page.locator("#failures li").first).to_contain_text(re.compile("request.*server_error.*primary.*HTTP 500"))
    for drawn in [
        "figure .bars.rescued",
        "figure .bars.bad",
        ".line.good",
        "figure:last-child .bars.warn",
        ".strip .bad",
    ]:
        expect(page.locator(drawn).first).to_have_attribute("d", re.compile(r"^M[-\d.e Mhvz L]+$"))
    assert "private prompt" not in page.content()


def test_pointing_at_a_chart_gives_its_values(page: Page, gateway: Gateway) -> None:
    watch(page, gateway)
    plot = page.locator(".plot").first
    plot.hover(position={"x": plot.evaluate("plot => plot.clientWidth") - 2, "y": 20})
    expect(plot.locator(".tip")).to_contain_text("First try0Rescued0Failed0Gave up0")


def test_a_models_name_stays_text(page: Page, gateway: Gateway) -> None:
    assert [gateway.chat(MARKUP) for _ in range(3)] == [200] * 3
    watch(page, gateway, ADMIN_KEY)
    for section in ["#deployments", "#failures"]:
        expect(page.locator(section)).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


@pytest.mark.parametrize("width", [320, 390, 800])
def test_nothing_sticks_out_of_a_small_screen(page: Page, gateway: Gateway, width: int) -> None:
    page.set_viewport_size({"width": width, "height": 800})
    assert [gateway.chat("w" * 300) for _ in range(3)] == [200] * 3
    watch(page, gateway)
    expect(page.locator("#failures")).to_contain_text("w" * 200)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_colours_follow_the_system(page: Page, gateway: Gateway) -> None:
    def brightness(part: str) -> int:
        return int(re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{part}"))[1])

    watch(page, gateway)
    page.emulate_media(color_scheme="dark")
    assert brightness("backgroundColor") < 50 < 200 < brightness("color")
    page.emulate_media(color_scheme="light")
    assert brightness("color") < 50 < 200 < brightness("backgroundColor")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_every_word_is_readable_and_every_price_whole(
    page: Page, tmp_path: Path, mock: str, scheme: Literal["light", "dark"]
) -> None:
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    with running(tmp_path, mock, price=0.037) as gateway:
        search = Gateway(gateway.url, "ck-search")
        assert [search.chat("w" * 80) for _ in range(3)] + [search.chat("lonely")] == [200, 200, 200, 500]
        watch(page, gateway, ADMIN_KEY)
        page.locator("#requests button").last.click()
        expect(page.locator("#usage")).to_contain_text("Total")
        assert page.evaluate((Path(__file__).parent / "unreadable.js").read_text()) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_gateway_that_has_gone_does_not_look_well(page: Page, tmp_path: Path, mock: str) -> None:
    with running(tmp_path, mock) as gateway:
        assert [gateway.chat() for _ in range(3)] == [200] * 3
        watch(page, gateway)
        expect(page.locator("#deployments")).to_contain_text("Next try")
    expect(page.locator("#problem")).to_contain_text("does not answer. These figures are from")
    expect(page).to_have_title("Offline · evenkeel")
    expect(page.locator("#verdict h1")).to_contain_text("Last seen: ")
    expect(page.locator("#deployments")).not_to_contain_text("Next try")
    expect(page.locator("main")).to_have_css("opacity", "1")
    page.set_viewport_size({"width": 360, "height": 600})
    page.locator("footer").scroll_into_view_if_needed()
    expect(page.locator("header")).not_to_be_in_viewport()
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)

    page.route("**/status?history", lambda route: route.fulfill(status=401, json={"error": {"message": "no"}}))
    expect(page.get_by_placeholder("Client key")).to_be_visible()


def test_numbers_are_never_rounded_into_good_news(page: Page, gateway: Gateway) -> None:
    watch(page, gateway)
    words = page.evaluate("""async () => {
        const { share, dollars, span } = await import("./words.js");
        return [share(99999, 100000), share(1, 100000), share(0, 0), dollars(0.000123), span(59.6), span(90000)];
    }""")
    assert words == [">99.9%", "<0.1%", "\N{EN DASH}", "$0.00012", "1 min", "1 d 1 h"]
