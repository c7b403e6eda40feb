"""A provider that records its calls, and ways to watch other processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit


@dataclass
class Call:
    key: str | None
    body: dict[str, Any]

    @property
    def prompt(self) -> str:
        return str(self.body["messages"][-1]["content"])


class Provider(ThreadingHTTPServer):
    """Serves Chat Completions and embeddings. `answer` gives the text of each answer, or the status of a failure."""

    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls: list[Call] = []
        self.answer: Callable[[Call], str | int] = lambda _: "Hello"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        call = Call(self.headers["authorization"], json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.calls.append(call)
        answer = self.server.answer(call)
        choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
        reply: dict[str, object] = {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
        if self.path.endswith("/embeddings"):
            reply = {"data": [{"embedding": [len(text), 0.5]} for text in call.body["input"]]}
        status = answer if isinstance(answer, int) else 200
        body = json.dumps(reply if status == 200 else {"error": {"message": "Refused"}}).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(body)


def until(condition: Callable[[], object]) -> None:
    """Waits for something that is sure to happen, however loaded the machine is."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_listening(url: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@contextlib.contextmanager
def script(text: str) -> Iterator[subprocess.Popen[str]]:
    """Runs Python in a process group of its own, with warnings as errors and all three pipes."""
    command = [sys.executable, "-u", "-W", "error", "-c", f"import evenkeel, os, signal, sys\n{text}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def next_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout and process.stderr
    line: str = process.stdout.readline()
    assert line, process.stderr.read()
    return line.strip()
