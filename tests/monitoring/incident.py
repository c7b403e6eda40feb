"""Providers that a test can break and mend, and callers who may give up on them."""

import contextlib
import json
import socket
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

GOOD_KEY, BAD_KEY = "sk-good", "sk-bad"
ANSWER = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 900, "completion_tokens": 100}}


class Provider(ThreadingHTTPServer):
    """Behaves as its attributes say, which may be changed at any time."""

    request_queue_size = 128
    mode: Literal["answer", "fail", "hang"] = "answer"
    seconds = 0.0
    """How long an answer takes."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.places = threading.Semaphore(1000)
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self) -> None:
        self.closing.set()
        self.shutdown()
        super().server_close()


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        provider = self.server
        self.rfile.read(int(self.headers["content-length"]))
        if self.headers["authorization"] == f"Bearer {BAD_KEY}":
            self.reply(401, {"error": {"message": "Incorrect API key provided", "code": "invalid_api_key"}})
        elif provider.mode == "hang":
            provider.closing.wait()
        elif provider.mode == "fail":
            self.reply(500, {"error": {"message": "Internal error"}})
        elif (places := provider.places).acquire(blocking=False):
            provider.closing.wait(provider.seconds)
            places.release()
            self.reply(200, ANSWER)
        else:
            self.reply(429, {"error": {"message": "Too many requests"}})

    def reply(self, status: int, body: object) -> None:
        data = json.dumps(body).encode()
        with contextlib.suppress(OSError):
            self.send_response_only(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.send_header("connection", "close")
            self.end_headers()
            self.wfile.write(data)


@contextlib.contextmanager
def closed_port() -> Iterator[int]:
    """A port that no other test is given. It refuses connections until a server is told to listen on it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def call(url: str, patience: float = 60, key: str = GOOD_KEY) -> int | None:
    """Gives the status of one chat call, or None if its caller gave up."""
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}).encode()
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, headers)
    try:
        with urllib.request.urlopen(request, timeout=patience) as reply:
            reply.read()
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def burst(url: str, calls: int, patience: float = 60) -> list[int | None]:
    with ThreadPoolExecutor(calls) as pool:
        return list(pool.map(lambda _: call(url, patience), range(calls)))


@contextlib.contextmanager
def traffic(url: str, callers: int, patience: float = 60) -> Iterator[None]:
    """Each caller makes one call after another. The last calls are not waited for."""
    done = threading.Event()

    def keep_calling() -> None:
        while not done.is_set():
            call(url, patience)
            time.sleep(0.1)

    for _ in range(callers):
        threading.Thread(target=keep_calling, daemon=True).start()
    try:
        yield
    finally:
        done.set()
