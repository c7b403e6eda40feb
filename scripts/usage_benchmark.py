"""Measures `evenkeel usage` over 400 days of many clients, in a state file and in Redis.

Run it after `cargo build --release`, with `redis-server` installed. Everything runs on loopback. It exits with 1 if a
report has the wrong total, or takes a second or more.
"""

import argparse
import calendar
import collections
import contextlib
import datetime
import json
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from fleet_benchmark import redis, wait_for

ROOT = Path(__file__).parent.parent
SCHEMA = ROOT / "crates/evenkeel-store/src/state_file/schema.sql"
EPOCH = datetime.date(1970, 1, 1)
DAYS = 400
# The calls, tokens and nanodollars of one client with one model on one day.
SUMS = (40, 800_000, 300_000, 200_000, 4_000_000_000, 10_000_000, 0)
GROUPINGS = ("client,model", "client,deployment,model", "model", "day")

Row = tuple[str, str, str]
Total = tuple[int, int, list[int]]


def totals(today: datetime.date) -> Iterator[Total]:
    """The first day, last day and sums of each total that one row has: for each day, and for each month."""
    months: collections.Counter[tuple[int, int]] = collections.Counter()
    for ago in range(DAYS):
        date = today - datetime.timedelta(ago)
        day = (date - EPOCH).days
        first = day - date.day + 1
        months[first, first + calendar.monthrange(date.year, date.month)[1] - 1] += 1
        yield day, day, list(SUMS)
    for (first, last), days in months.items():
        yield first, last, [days * one for one in SUMS]


def fill_file(path: Path, rows: list[Row], today: datetime.date) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript(SCHEMA.read_text())
        database.execute("CREATE TABLE evenkeel_state_schema AS SELECT 3 AS version")
        values = ((first, last, *row, *sums) for first, last, sums in sorted(totals(today)) for row in rows)
        database.executemany(f"INSERT INTO evenkeel_state_usage VALUES ({', '.join('?' * 12)})", values)


def fill_redis(url: str, rows: list[Row], today: datetime.date) -> None:
    client = ("redis-cli", "-u", url)
    wait_for("Redis", lambda: b"PONG" in subprocess.run([*client, "ping"], capture_output=True, check=False).stdout)
    fields = [json.dumps(row, separators=(",", ":")) for row in rows]
    commands = []
    for first, last, sums in totals(today):
        value = " ".join(map(str, sums))
        words = ["HSET", f"evenkeel:v1:{{default}}:usage:{first}-{last}"]
        words += [word for field in fields for word in (field, value)]
        commands.append(f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words))
    subprocess.run([*client, "--pipe"], input="".join(commands).encode(), capture_output=True, check=True)


def measure(binary: Path, config: Path, since: datetime.date, by: str, calls: int) -> float:
    """The median seconds of three reports."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        words = ("usage", "--config", config, "--from", str(since), "--by", by, "--json")
        output = subprocess.run([binary, *words], capture_output=True, check=True).stdout
        times.append(time.perf_counter() - started)
        if (found := json.loads(output)["total"]["calls"]) != calls:
            sys.exit(f"the report by {by} has {found} calls, and not {calls}")
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/evenkeel")
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--models", type=int, default=2, help="that each client uses on every day")
    args = parser.parse_args()

    today = datetime.datetime.now(datetime.UTC).date()
    rows = [(f"team-{n:04}", "openai", f"model-{m}") for n in range(args.clients) for m in range(args.models)]
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder, redis() as url:
        config = Path(folder, "evenkeel.toml")
        fill_file(Path(folder, "state.db"), rows, today)
        fill_redis(url, rows, today)
        for store, setting in (("state file", ""), ("Redis", f'fleet.url = "{url}"')):
            config.write_text(f'spend.file = "state.db"\ndeployments.openai.base_url = "http://127.0.0.1:1"\n{setting}')
            for by in GROUPINGS:
                since = today - datetime.timedelta(DAYS - 1)
                seconds = measure(args.binary, config, since, by, DAYS * len(rows) * SUMS[0])
                slowest = max(slowest, seconds)
                print(f"{store:10}  by {by:23}  {seconds:.2f} s")
        memory = subprocess.run(["redis-cli", "-u", url, "info", "memory"], capture_output=True, check=True, text=True)
        in_redis, in_file = re.findall(r"used_memory:(\d+)", memory.stdout)[0], Path(folder, "state.db").stat().st_size
        print(f"the state file has {in_file >> 20} MiB, and Redis {int(in_redis) >> 20} MiB")
    return int(slowest >= 1)


if __name__ == "__main__":
    sys.exit(main())
