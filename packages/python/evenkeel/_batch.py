"""Runs a batch command in the binary, and shows its progress."""

import re
import shutil
import subprocess
import sys
from collections.abc import Mapping

from ._binary import EvenkeelError, ask_to_stop, reap, spawn

_SOME_ROWS_FAILED = 1
_PROGRESS = re.compile(r"[\d,]+ of [\d,]+ ")


def run_batch(
    provider: Mapping[str, object], batch: Mapping[str, object], words: Mapping[str, str], is_quiet: bool
) -> None:
    """Raises with all that the binary said, unless the job ran to its end. `words` are replaced in what it says."""
    screen = _Screen(words, is_quiet)
    process = spawn({**provider, "batch": {**batch, "is_watched": screen.is_watched}}, stderr=subprocess.STDOUT)
    try:
        try:
            screen.follow(process)
        except KeyboardInterrupt:
            # The calls in flight are paid for, so their answers are saved. A second Ctrl-C does not wait.
            ask_to_stop(process)
            screen.follow(process)
            raise
        code = process.wait()
    finally:
        reap(process)
    if code not in (0, _SOME_ROWS_FAILED):
        raise EvenkeelError(
            "\n".join(screen.said).removeprefix("error: ") or f"evenkeel's binary ended with the code {code}"
        )


class _Screen:
    """Python's own standard error, which in a notebook is the cell's output."""

    def __init__(self, words: Mapping[str, str], is_quiet: bool) -> None:
        self._words = words
        self._is_quiet = is_quiet
        self._pattern = re.compile("|".join(rf"{re.escape(word)}(?![\w-])" for word in words))
        self.is_watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.said: list[str] = []
        self._drawn = 0

    def follow(self, process: subprocess.Popen[bytes]) -> None:
        for raw in process.stdout or ():
            line = self._pattern.sub(lambda found: self._words[found[0]], raw.decode(errors="replace").rstrip())
            if _PROGRESS.match(line):
                self._show(line, is_passing=self.is_watched)
            else:
                self.said.append(line)
                # An error is raised, and need not be shown twice.
                if not line.startswith("error: "):
                    self._show(line, is_passing=False)

    def _show(self, line: str, is_passing: bool) -> None:
        if is_passing and "ipykernel" not in sys.modules:
            # A line that wraps cannot be drawn over.
            line = line[: shutil.get_terminal_size().columns - 1]
        text = f"\r{line:{self._drawn}}" if self._drawn else line
        self._drawn = len(line) if is_passing else 0
        if sys.stderr and not self._is_quiet:
            print(text, end="" if is_passing else "\n", file=sys.stderr, flush=True)
