"""A gateway that runs as a child of this process."""

import atexit
import contextlib
import json
import os
import subprocess
import threading
from http.client import HTTPConnection, HTTPException
from typing import Any

from ._binary import Config, EvenkeelError, ask_to_stop, reap, spawn

_TIMEOUT_SECONDS = 10


class Gateway:
    """A running gateway, which `start` returns. It runs until it is closed or this process ends."""

    url: str
    """Its base URL, such as `http://127.0.0.1:41234`. OpenAI's SDK needs `/v1` after it."""

    api_key: str | None
    """The key to give to the SDK, or `None` if the SDK should send its own."""

    def __init__(self, process: subprocess.Popen[bytes], url: str, api_key: str | None) -> None:
        self.url, self.api_key = url, api_key
        self._process, self._owner, self._closing = process, os.getpid(), threading.Lock()
        # This also keeps the gateway running when the caller keeps only its URL.
        atexit.register(self.close)

    def status(self) -> dict[str, Any]:
        """What the status page shows: totals, each deployment's health and recent failures."""
        headers = {"x-evenkeel-key": self.api_key} if self.api_key else {}
        connection = HTTPConnection(self.url.removeprefix("http://"), timeout=_TIMEOUT_SECONDS)
        # Another program may have its port by now.
        if self._owner == os.getpid() and self._process.poll() is not None:
            raise EvenkeelError(f"the gateway at {self.url} has stopped")
        try:
            with contextlib.closing(connection):
                connection.request("GET", "/_evenkeel/status", headers=headers)
                reply = connection.getresponse()
                status: dict[str, Any] = json.load(reply)
        except (OSError, HTTPException) as error:
            raise EvenkeelError(f"the gateway at {self.url} does not answer: {error}") from error
        if reply.status != 200:
            raise EvenkeelError(status["error"]["message"])
        return status

    def close(self) -> None:
        """Stops the gateway, and waits until it has. Calls in progress have two seconds to finish."""
        # A fork shares the gateway, and must not stop it.
        if self._owner != os.getpid():
            return
        with self._closing:
            try:
                ask_to_stop(self._process)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_TIMEOUT_SECONDS)
            finally:
                reap(self._process)
                atexit.unregister(self.close)

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<evenkeel.Gateway at {self.url}>"


def start(*, upstream: str | None = None, config: Config | None = None, demo: bool = False) -> Gateway:
    """Starts a gateway on a free loopback port, and returns when it is ready. Give exactly one of the arguments.

    Args:
        upstream: One provider's base URL. The SDK sends its own key, as usual.
        config: The path of a config file, or a dictionary with the same keys.
        demo: Uses a simulated provider that fails on purpose, and needs no key.

    Raises:
        EvenkeelError: The config is wrong. The message is the gateway's own.
    """
    process = spawn({"upstream": upstream, "config": config, "demo": demo})
    try:
        line = process.stdout.readline() if process.stdout else b""
        if not line:
            raise EvenkeelError(f"the gateway ended with the code {process.wait()} before it was ready")
        reply = json.loads(line)
        if "error" in reply:
            raise EvenkeelError(reply["error"])
        return Gateway(process, reply["url"], reply["api_key"])
    except BaseException:
        reap(process)
        raise
