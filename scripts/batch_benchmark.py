"""Times the batch commands against an instant provider on loopback, beside a plain SDK script.

Run it on Linux after `cargo build --release`, with a Python that has `openai`, `pandas` and `pyarrow`. The `postgres`
case needs PostgreSQL installed, and starts a server of its own. A time covers the whole command: checking, loading,
calling and writing. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import functools
import importlib
import io
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import batch_rig as rig
from batch_api_mock import batch_api

LEAST_ROWS_A_SECOND = 5_000
MOST_MIB = 100
# How much longer a row may take in the largest job than in the smallest, for time to count as linear.
MOST_SLOWDOWN = 1.25
# For `batch ask`: its rate against that of the SDK script, and its memory on any format.
LEAST_TIMES_THE_SDK = 30
MOST_MIB_FOR_A_TABLE = 150
# On long rows it may take this many times the longest, beside `MOST_MIB`.
MOST_COPIES_OF_A_ROW = 8
# For `batch embed`: its store against the vectors' own size, and a run with nothing to ask against the first.
MOST_STORE_GROWTH = 1.3
MOST_SHARE_OF_FIRST_RUN = 0.1

FIELDS = {"sentiment": "positive|neutral|negative", "score": "integer"}
MODEL = "gpt-4o-mini"
WITHIN = ("--within", "8h")
ATTACH = ("--attach", "scan")

T = TypeVar("T")


def apart(work: Callable[[Path, int], T], path: Path, rows: int) -> T:
    """In another process, because a child's peak memory starts from that of its parent."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(work, path, rows).result()


@dataclass(frozen=True)
class Run:
    rows: int
    seconds: float
    cpu_seconds: float
    peak_mib: float

    @property
    def rate(self) -> float:
        return self.rows / self.seconds

    def shown(self, name: str) -> "Run":
        cpu = self.cpu_seconds / self.rows * 1e6
        cells = f"{self.rows:,} | {self.seconds:.2f} | {self.rate:,.0f} | {cpu:,.0f} | {self.peak_mib:.0f}"
        print(f"| {name} | {cells} |", flush=True)
        return self


def measure(name: str, rows: int, output: Path, *command: str | Path) -> Run:
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        run = Run(rows, time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        if status != 0:
            log.seek(0)
            sys.exit(f"{name} failed:\n{log.read()}")
    if not apart(rig.is_complete, output, rows):
        sys.exit(f"{name} left out answers, or wrote them out of order")
    return run.shown(name)


def ask_frame(url: str, folder: Path, rows: int) -> Run:
    """Times the call alone. The memory is that of Python, which holds the frames."""
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    evenkeel, pandas = map(importlib.import_module, ["evenkeel", "pandas"])
    frame = pandas.DataFrame({"id": range(rows), "text": rig.REVIEW})
    started, cpu_before = time.monotonic(), time.process_time()
    with contextlib.redirect_stderr(io.StringIO()):
        rated = evenkeel.ask(frame, model=MODEL, prompt=rig.QUESTION, fields=FIELDS, upstream=url)
    seconds, cpu = time.monotonic() - started, time.process_time() - cpu_before
    python, binary = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    if rated["score"].tolist() != [5] * rows:
        raise ValueError("`evenkeel.ask` left out answers")
    return Run(rows, seconds, cpu + binary.ru_utime + binary.ru_stime, python.ru_maxrss / 1024)


class Benchmark:
    """Each case is given an empty folder and a size."""

    def __init__(self, binary: Path, url: str) -> None:
        self.binary, self.url = binary, url
        self.missed: list[str] = []
        self.notes: list[str] = []

    def expect(self, is_met: bool, target: str) -> None:
        if not is_met:
            self.missed.append(target)

    def run(self, folder: Path, rows: int, name: str = "SQLite", *flags: str) -> Run:
        source, output = folder / "in.jsonl", folder / "out.jsonl"
        rig.write_input(source, rows)
        command = ["batch", "run", str(source), "--upstream", self.url, "--output", str(output), *flags]
        run = measure(f"`batch run`, {name}", rows, output, self.binary, *command)
        self.expect(run.rate >= LEAST_ROWS_A_SECOND, f"{name} at {LEAST_ROWS_A_SECOND:,} rows a second")
        self.expect(run.peak_mib < MOST_MIB, f"{name} under {MOST_MIB} MiB")
        return run

    def postgres(self, folder: Path, rows: int) -> Run:
        with rig.postgres() as store:
            return self.run(folder, rows, "PostgreSQL", "--store", store)

    def sdk(self, folder: Path, rows: int) -> Run:
        source, output = folder / "in.jsonl", folder / "out.jsonl"
        rig.write_input(source, rows)
        script = Path(__file__).with_name("batch_sdk_baseline.py")
        return measure("Python, async SDK", rows, output, sys.executable, script, source, output, self.url)

    def ask(
        self,
        folder: Path,
        rows: int,
        name: str,
        ending: str = "csv",
        write: Callable[[Path, int], None] = rig.write_table,
        flags: tuple[str, ...] = (),
        most_mib: float = MOST_MIB_FOR_A_TABLE,
    ) -> Run:
        table, output = folder / f"in.{ending}", folder / f"out.{ending}"
        apart(write, table, rows)
        command = ["batch", "ask", str(table), "--output", str(output), "--model", MODEL, *flags]
        command += ["--prompt", "Rate scan {{id}}." if "--attach" in flags else rig.QUESTION]
        command += [f"--field={field}:{kind}" for field, kind in FIELDS.items()]
        with batch_api(rig.TYPED_ANSWER) as batch_url:
            url = batch_url if "--within" in flags else self.url
            run = measure(f"`batch ask`, {name}", rows, output, self.binary, *command, "--upstream", url)
        self.expect(run.peak_mib < most_mib, f"{name} under {most_mib:.0f} MiB")
        return run

    def long(self, folder: Path, mib: int) -> Run:
        rows, most_mib = rig.LONG_TABLE_MIB // mib, MOST_COPIES_OF_A_ROW * mib + MOST_MIB
        return self.ask(folder, rows, f"rows of {mib} MiB", write=rig.write_long_rows, most_mib=most_mib)

    def pages(self, folder: Path, mib: int) -> Run:
        name, most_mib = f"a Parquet page of {mib} MiB", MOST_COPIES_OF_A_ROW / 4 + MOST_MIB
        return self.ask(folder, mib * 4, name, "parquet", rig.write_large_pages, most_mib=most_mib)

    def pandas(self, folder: Path, rows: int) -> Run:
        package = shutil.copytree(Path(__file__).parents[1] / "packages/python/evenkeel", folder / "evenkeel")
        (package / "bin").mkdir()
        (package / "bin/evenkeel").symlink_to(self.binary)
        return apart(functools.partial(ask_frame, self.url), folder, rows).shown("`evenkeel.ask`, pandas")

    def embed(self, folder: Path, rows: int) -> Run:
        table, output = folder / "texts.parquet", folder / "vectors.parquet"
        apart(rig.write_table, table, rows)
        command = ["batch", "embed", str(table), "--upstream", self.url, "--output", str(output)]
        command += ["--model", "text-embedding-3-small", "--column", "text"]
        first = measure("`batch embed`", rows, output, self.binary, *command)
        again = measure("`batch embed`, with nothing to ask", rows, output, self.binary, *command)
        growth = sum(file.stat().st_size for file in folder.glob("*.db*")) / (rows * rig.DIMENSIONS * 4)
        share = again.seconds / first.seconds
        self.notes.append(f"The store is {growth:.2f} times its vectors. A second run takes {share:.0%} of the first.")
        self.expect(growth <= MOST_STORE_GROWTH, f"a store of {MOST_STORE_GROWTH} times its vectors")
        self.expect(share <= MOST_SHARE_OF_FIRST_RUN, f"a second run in {MOST_SHARE_OF_FIRST_RUN:.0%} of the first")
        return first

    def compare(self, runs: dict[str, list[Run]]) -> None:
        for name in ["sqlite", "csv", "parquet"]:
            is_linear = all(run.rate * MOST_SLOWDOWN >= runs[name][0].rate for run in runs[name])
            self.expect(is_linear, f"{name} in linear time")
        for sdk in runs["sdk"]:
            for name, run in [(case, each) for case in ["csv", "parquet", "pandas"] for each in runs[case]]:
                times = run.rate / sdk.rate
                self.notes.append(f"{name}, {run.rows:,} rows: {times:.1f} times the rate of the SDK script.")
                self.expect(times >= LEAST_TIMES_THE_SDK, f"{name} at {LEAST_TIMES_THE_SDK} times the SDK script")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/evenkeel"))
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[20_000, 500_000], help="`sdk` takes the least, and `within` the most"
    )
    parser.add_argument("--row-mib", type=int, nargs="+", default=[1, 4, 15, 60], help="for `long`")
    parser.add_argument("--images", type=int, default=2_000)
    parser.add_argument("--vectors", type=int, default=50_000)
    names = ["sqlite", "postgres", "csv", "parquet", "pandas", "sdk", "within"]
    names += ["images", "images-parquet", "images-within", "embed", "long", "pages"]
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    options = parser.parse_args()
    sizes, images = sorted(set(options.rows)), [options.images]

    print("| Runner | Rows | Seconds | Rows a second | CPU µs a row | Peak MiB |\n|---|--:|--:|--:|--:|--:|")
    runs: dict[str, list[Run]] = defaultdict(list)
    with rig.provider() as url:
        bench = Benchmark(options.binary.resolve(), url)
        ask = functools.partial(functools.partial, bench.ask)
        scans = functools.partial(ask, write=rig.write_images, flags=ATTACH)
        cases: dict[str, tuple[Callable[[Path, int], Run], list[int]]] = {
            "sqlite": (bench.run, sizes),
            "postgres": (bench.postgres, sizes),
            "csv": (ask(name="CSV"), sizes),
            "parquet": (ask(name="Parquet", ending="parquet"), sizes),
            "pandas": (bench.pandas, sizes),
            "sdk": (bench.sdk, sizes[:1]),
            "within": (ask(name="through a Batch API", flags=WITHIN), sizes[-1:]),
            "images": (scans(name="images of 1 MiB in files"), images),
            "images-parquet": (scans(name="images of 1 MiB in Parquet", ending="parquet"), images),
            "images-within": (scans(name="images of 1 MiB through a Batch API", flags=ATTACH + WITHIN), images),
            "embed": (bench.embed, [options.vectors]),
            "long": (bench.long, options.row_mib),
            "pages": (bench.pages, [rig.LONG_TABLE_MIB]),
        }
        for name in options.only:
            case, case_sizes = cases[name]
            for size in case_sizes:
                with tempfile.TemporaryDirectory() as folder:
                    runs[name].append(case(Path(folder), size))
    bench.compare(runs)
    print("", *bench.notes, sep="\n")
    for target in dict.fromkeys(bench.missed):
        print(f"Missed: {target}", file=sys.stderr)
    return 1 if bench.missed else 0


if __name__ == "__main__":
    sys.exit(main())
