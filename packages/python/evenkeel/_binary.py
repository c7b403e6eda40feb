"""Starts and stops the binary that the wheel carries."""

import contextlib
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

BINARY = Path(__file__).resolve().parent / "bin" / "evenkeel"
ARGUMENT = "--from-package"

Config = str | os.PathLike[str] | Mapping[str, Any]


class EvenkeelError(Exception):
    """evenkeel refused a config or an input, or could not go on. The message names the cause."""


def spawn(request: Mapping[str, object], stderr: int | None = None) -> subprocess.Popen[bytes]:
    """Starts the binary in a session of its own, where a Ctrl-C for this process does not reach it."""
    line = to_json({**request, "parent": os.getpid()})
    try:
        process = subprocess.Popen(
            [BINARY, ARGUMENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, start_new_session=True
        )
    except OSError as error:
        raise EvenkeelError(f"cannot run evenkeel's binary: {error}") from error
    _send(process, line)
    return process


def ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    # Closing the pipe would not do, because forks of this process hold it too.
    _send(process, "")


def reap(process: subprocess.Popen[bytes]) -> None:
    """Kills the process if it still runs, and closes its pipes."""
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(BrokenPipeError):
            pipe.close()


def to_json(value: object) -> str:
    return json.dumps(value, default=_plain, allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"an option or a config cannot hold a value of the type {type(value).__name__}")


def _send(process: subprocess.Popen[bytes], line: str) -> None:
    if process.stdin and process.poll() is None:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
