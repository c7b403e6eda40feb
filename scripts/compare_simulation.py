#!/usr/bin/env python3
"""Checks that `evenkeel simulate` tells the truth.

For each listed scenario it runs the simulator, then offers the same load in real time to `evenkeel serve` in front
of `evenkeel mock`, on loopback and with the same config. It prints the means over a few seeds as a Markdown table, and
fails if they differ by more than 3 points of success rate or 10% of calls for each request.
"""

import argparse
import contextlib
import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# How many deployments each scenario's route has.
SCENARIOS = {"brownout": 1, "squeeze": 1, "outage": 2, "billing": 2, "blackout": 1, "streams": 1}
# These run on default settings. This script's callers can neither hang up early nor all send at one instant.
INCIDENTS = {"blip": 1, "lottery": 1, "swamped": 1, "hung": 2, "revoked": 2}
DEFAULT_LOAD = {"input_tokens": 500, "output_tokens": 100}
POLICY = """
retry = { max_attempts = 4, delay = "500ms", max_delay = "20s" }
timeouts = { total = "30s", attempt = "3s", idle = "3s" }
breaker = { failure_ratio = 0.5, min_throughput = 20, window = "10s", break_duration = "5s" }
"""


@dataclass
class Result:
    success_rate: float
    calls_per_request: float

    @staticmethod
    def mean(runs: Sequence["Result"]) -> "Result":
        return Result(fmean(run.success_rate for run in runs), fmean(run.calls_per_request for run in runs))

    def agrees_with(self, real: "Result") -> bool:
        return (
            abs(self.success_rate - real.success_rate) <= 0.03
            and abs(self.calls_per_request - real.calls_per_request) <= 0.1 * real.calls_per_request
        )


def config(mock_port: int, scenario: str) -> str:
    policy, deployments = ("", INCIDENTS[scenario]) if scenario in INCIDENTS else (POLICY, SCENARIOS[scenario])
    names = [f"d{number}" for number in range(1, deployments + 1)]
    tables = (f'[deployments.{name}]\nbase_url = "http://127.0.0.1:{mock_port}/{name[1:]}/v1"\n' for name in names)
    return policy + "".join(tables) + f'[routes."*"]\ndeployments = {json.dumps(names)}\n'


@contextlib.contextmanager
def server(*command: str | Path) -> Iterator[int]:
    """Runs a command that takes `--listen`, and gives its port."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*command, "--listen", f"127.0.0.1:{port}"], stdout=log, stderr=log)
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[1]} did not start: {log.read()}")
                time.sleep(0.05)
            yield port
        finally:
            process.kill()
            process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def body(number: int, load: dict[str, Any]) -> str:
    """The simulator's own request. A prompt decides its luck, so both runs meet the same faults."""
    text = f"request {number}".ljust(4 * load["input_tokens"] - len('[{"role":"user","content":""}]'), "~")
    fields = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], "max_tokens": load["output_tokens"]}
    fields["stream"] = load.get("stream", False)
    if fields["stream"]:
        fields["stream_options"] = {"include_usage": True}
    return json.dumps(fields, separators=(",", ":"))


def ask(port: int, request: str) -> tuple[bool, int]:
    """Whether a whole answer came, and the calls that the gateway made for it."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/v1/chat/completions", request, {"content-type": "application/json"})
        reply = connection.getresponse()
        text = reply.read()
        is_whole = reply.status == 200 and b'"finish_reason":"stop"' in text and b'"error"' not in text
        return is_whole, int(reply.headers["x-evenkeel-attempts"])


def offer(port: int, load: dict[str, Any]) -> Result:
    rate = load["requests_per_second"]
    count = int(load["duration"].removesuffix("s")) * rate
    with ThreadPoolExecutor(count) as callers:
        start, asked = time.monotonic(), []
        for number in range(count):
            time.sleep(max(0.0, start + number / rate - time.monotonic()))
            asked.append(callers.submit(ask, port, body(number, load)))
        answers, calls = zip(*(caller.result() for caller in asked), strict=True)
    return Result(sum(answers) / count, sum(calls) / count)


def compare(binary: Path, scenario: str, seed: int) -> tuple[Result, Result]:
    load = DEFAULT_LOAD | tomllib.loads((ROOT / f"crates/evenkeel-sim/scenarios/{scenario}.toml").read_text())["load"]
    which = ["--scenario", scenario, "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as folder, server(binary, "mock", *which) as mock_port:
        file = Path(folder, "evenkeel.toml")
        file.write_text(config(mock_port, scenario))
        report = json.loads(subprocess.check_output([binary, "simulate", "--config", file, "--json", *which]))
        with server(binary, "serve", "--config", file) as port:
            return Result(report["success_rate"], report["calls_per_request"]), offer(port, load)


def compare_means(binary: Path, scenario: str, seeds: int) -> tuple[Result, Result]:
    """A real gateway's jitter has no seed, and moves a blackout's few calls by a tenth from run to run."""
    simulated, real = zip(*(compare(binary, scenario, seed + 1) for seed in range(seeds)), strict=True)
    return Result.mean(simulated), Result.mean(real)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/evenkeel")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--incidents", action="store_true", help="compare incidents on default settings")
    args = parser.parse_args()
    scenarios = INCIDENTS if args.incidents else SCENARIOS
    print("| Scenario | Answered, simulated | Answered, real | Calls a request, simulated | Calls a request, real |")
    print("|---|---|---|---|---|")
    apart = []
    with ThreadPoolExecutor(len(scenarios)) as pool:
        results = list(pool.map(lambda scenario: compare_means(args.binary, scenario, args.seeds), scenarios))
    for scenario, (simulated, real) in zip(scenarios, results, strict=True):
        print(
            f"| `{scenario}` | {simulated.success_rate:.1%} | {real.success_rate:.1%} "
            f"| {simulated.calls_per_request:.3f} | {real.calls_per_request:.3f} |"
        )
        if not simulated.agrees_with(real):
            apart.append(scenario)
    if apart:
        print(f"The two runs disagree on: {', '.join(apart)}", file=sys.stderr)
    return 1 if apart else 0


if __name__ == "__main__":
    sys.exit(main())
