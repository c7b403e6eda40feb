"""The whole example in deploy/kubernetes, on loopback: three replicas, Redis, teams, the access log and Prometheus."""

import contextlib
import json
import shutil
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from cluster import OBJECTS, SECRETS, Container, container, pod_of, until
from gateway import Gateway
from incident import closed_port
from servers import EVENKEEL, evenkeel

TEAMS = ["agents", "chat", "nightly"]
KEYS = SECRETS["evenkeel-keys"] | SECRETS["evenkeel-operations"]
SLOW_ANSWERS = '[load]\noutput_tokens = 20\n[[providers]]\nlatency = "1ms"\ntoken_interval = "50ms"'


@dataclass
class Example:
    stack: contextlib.ExitStack
    folder: Path
    provider: str
    redis_port: int
    replicas: dict[str, Container] = field(default_factory=dict)
    """By their URLs."""

    def new_address(self) -> str:
        return f"127.0.0.1:{self.stack.enter_context(closed_port())}"

    def run(self, name: str, program: str, flags: list[str], root: str, local: dict[str, str]) -> Container:
        path = shutil.which(program)
        assert path, f"install {program}"
        return self.stack.enter_context(container(name, path, flags, self.folder / root, local))

    def start_redis(self) -> Container:
        flags = ["--bind", "127.0.0.1", "--port", str(self.redis_port)]
        redis = self.run("evenkeel-redis", "redis-server", flags, "redis", {})
        until(lambda: "Ready to accept connections" in redis.output())
        return redis

    def start_replica(self) -> None:
        address = self.new_address()
        redis_port = OBJECTS["Service", "evenkeel-redis"]["spec"]["ports"][0]["port"]
        local = {
            "https://api.openai.com": self.provider,
            "https://api.anthropic.com": self.provider,
            f"evenkeel-redis:{redis_port}": f"127.0.0.1:{self.redis_port}",
        }
        url = f"http://{address}"
        self.replicas[url] = self.run("evenkeel", EVENKEEL, ["--listen", address], address, local)
        for probe in ["livenessProbe", "readinessProbe"]:
            wait_for_ok(url + pod_of("evenkeel")["containers"][0][probe]["httpGet"]["path"])
        until(lambda: read(url, "status")["fleet"]["connected"])

    def calls_by_team(self) -> dict[str, int]:
        return {row["client"]: row["calls"] for row in read([*self.replicas][-1], "usage?by=client")["rows"]}


def wait_for_ok(url: str) -> None:
    until(lambda: Gateway(url).send("") == (200, "ok\n"))


def read(url: str, path: str) -> dict[str, Any]:
    return json.loads(Gateway(url, KEYS["monitor"]).send(f"/_evenkeel/{path}")[1])


def ask(url: str, team: str) -> bool:
    """Whether a streamed answer came whole."""
    body = {"model": "gpt-6.1-sol", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    status, text = Gateway(url, KEYS[team]).send("/v1/chat/completions", body)
    return status == 200 and text.endswith("data: [DONE]\n\n")


@pytest.fixture
def example(tmp_path: Path) -> Iterator[Example]:
    (tmp_path / "scenario.toml").write_text(SLOW_ANSWERS)
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(evenkeel("mock", "--scenario", tmp_path / "scenario.toml"))
        example = Example(stack, tmp_path, provider, stack.enter_context(closed_port()))
        example.start_redis()
        for _ in range(OBJECTS["Deployment", "evenkeel"]["spec"]["replicas"]):
            example.start_replica()
        yield example


def test_each_teams_calls_reach_the_ledger_the_access_logs_and_prometheus(example: Example) -> None:
    urls = list(example.replicas)
    until(lambda: [read(url, "status")["fleet"]["members"] for url in urls] == [3, 3, 3])
    address = example.new_address()
    targets = json.dumps([url.removeprefix("http://") for url in urls])
    local = {
        "dns_sd_configs": "static_configs",
        "{names: [evenkeel-pods], type: A, port: 8080}": f"{{targets: {targets}}}",
        "scrape_interval: 15s": "scrape_interval: 1s",
    }
    example.run("evenkeel-prometheus", "prometheus", [f"--web.listen-address={address}"], "prometheus", local)

    with ThreadPoolExecutor(9) as pool:
        assert all(pool.map(ask, urls * 3, sorted(TEAMS * 3)))
    until(lambda: example.calls_by_team() == dict.fromkeys(TEAMS, 3))

    def logged() -> list[list[str]]:
        logs = [replica.output().splitlines() for replica in example.replicas.values()]
        return [sorted(json.loads(line)["client"] for line in log) for log in logs]

    until(lambda: logged() == [TEAMS] * 3)

    def scraped() -> bool:
        query = urllib.parse.urlencode({"query": "sum by (client) (evenkeel_client_requests_total)"})
        status, text = Gateway(f"http://{address}").send(f"/api/v1/query?{query}")
        results = json.loads(text)["data"]["result"] if status == 200 else []
        return {one["metric"]["client"]: one["value"][1] for one in results} == dict.fromkeys(TEAMS, "3")

    until(scraped)
    assert "EvenkeelDown" in Gateway(f"http://{address}").send("/api/v1/rules")[1]


def test_a_rolling_restart_cuts_no_answer_and_loses_no_spend(example: Example) -> None:
    def restart(url: str, old: Container, team: str) -> None:
        example.start_replica()
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(ask, url, team)
            until(lambda: answer.done() or read(url, "status")["deployments"][0]["in_flight"])
            old.process.terminate()
            assert answer.result() and old.process.wait(60) == 0

    for (url, old), team in zip(list(example.replicas.items()), TEAMS, strict=True):
        restart(url, old, team)
    assert example.calls_by_team() == dict.fromkeys(TEAMS, 1)


def test_a_team_is_added_with_no_restart(example: Example) -> None:
    url, replica = next(iter(example.replicas.items()))
    key_file = replica.root / "etc/evenkeel-keys/search"
    key_file.write_text("search-secret")
    with (replica.root / "etc/evenkeel/evenkeel.toml").open("a") as config:
        config.write(f'[clients.search]\nkey_file = "{key_file}"\n')
    until(lambda: Gateway(url, "search-secret").chat("claude-sonnet-5-5") == 200)
