"""The binary's two servers, and a tap to put between them."""

import contextlib
import http.client
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

EVENKEEL = os.environ.get("EVENKEEL_BIN", str(Path(__file__).resolve().parents[2] / "target/debug/evenkeel"))
ANSWER = ("This is a simulated answer.", 5)

# The mock's first provider is healthy. Each of the others always has one fault.
FAULTS = ["rate_limited", "no_credit", "overloaded", "server_error", "error_inside", "reset", "cut", "hang", "stall"]
PATHS = {"answer": "/1"} | {fault: f"/{number}" for number, fault in enumerate(FAULTS, 2)}
SCENARIO = '[load]\noutput_tokens = 5\n[[providers]]\nlatency = "1ms"\n' + "".join(
    f'[[providers]]\nlatency = "1ms"\nphases = [{{ retry_after = "20ms", faults = {{ {fault} = 1 }} }}]\n'
    for fault in FAULTS
)


@contextlib.contextmanager
def evenkeel(*arguments: str | Path, **env: str) -> Iterator[str]:
    """Runs `serve` or `mock` on a free port, and gives its URL. The log is shown if the test fails."""
    with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryDirectory() as state:
        log = Path(file.name)
        env = {"XDG_STATE_HOME": state, **env}
        process = subprocess.Popen([EVENKEEL, *arguments, "--listen", "127.0.0.1:0"], stderr=file, env=env)
        try:
            while not (listening := re.search(r'listening on (\S+?)["\n]', log.read_text())):
                assert process.poll() is None, f"{arguments[0]} did not start"
                time.sleep(0.005)
            yield listening[1]
        finally:
            process.kill()
            process.wait()
            print(log.read_text())


@dataclass
class Call:
    headers: Message
    reply: bytearray = field(default_factory=bytearray)


class Tap(ThreadingHTTPServer):
    """Records calls, and relays each to the next of `targets`. The last target takes all the rest."""

    def __init__(self, targets: Sequence[str]) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.targets = targets
        self.calls: list[Call] = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class Relay(BaseHTTPRequestHandler):
    server: Tap

    def do_POST(self) -> None:
        tap, call = self.server, Call(self.headers)
        target = tap.targets[min(len(tap.calls), len(tap.targets) - 1)]
        tap.calls.append(call)
        address, slash, prefix = target.removeprefix("http://").partition("/")
        body = self.rfile.read(int(self.headers["content-length"]))
        # Whichever side hangs up, the other is hung up on.
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection(address)) as onward,
        ):
            onward.request("POST", slash + prefix + self.path, body, dict(self.headers))
            reply = onward.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            while piece := reply.read1():
                call.reply += piece
                self.wfile.write(piece)
