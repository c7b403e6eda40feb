"""The processes that the gateway's benchmark runs, and what can be read off them on Linux."""

import contextlib
import functools
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

CHAT = "/v1/chat/completions"
# Every call has a key, as an SDK's does.
KEY = "Bearer ck-0"
KEYED = f'wrk.headers["authorization"] = "{KEY}"'


def event(delta: dict[str, str], finish: str | None = None) -> str:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "gpt-4o", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n"


OPENING = event({"role": "assistant"}) + event({"content": "word"})
STREAM = OPENING + event({"content": " word"}) * 11 + event({}, "stop") + "data: [DONE]\n\n"
ANSWER = json.dumps(
    {
        "id": "chatcmpl-1",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "word " * 80}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 250, "completion_tokens": 80, "total_tokens": 330},
    }
)


def messages_event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
MESSAGES_STREAM = "".join(
    [
        messages_event("message_start", message={**MESSAGE, "content": [], "usage": {"input_tokens": 250}}),
        messages_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        messages_event("content_block_delta", index=0, delta={"type": "text_delta", "text": " word"}) * 12,
        messages_event("content_block_stop", index=0),
        messages_event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 12}),
        messages_event("message_stop"),
    ]
)
MESSAGES_ANSWER = json.dumps(
    {
        **MESSAGE,
        "content": [{"type": "text", "text": "word " * 80}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 250, "output_tokens": 80},
    }
)


def canned(status: int, text: str) -> str:
    """nginx directives that answer with `text`."""
    kind = "text/event-stream" if text.startswith(("data:", "event:")) else "application/json"
    return f"default_type {kind}; return {status} '{text}';"


def request(size: int, streams: bool = False) -> str:
    """A chat call of about `size` bytes, with quotes and newlines to escape as prose has."""
    line = 'She said "it is about time", and went back to her notes.\n'
    content = line * (size // (len(json.dumps(line)) - 2))
    return json.dumps({"model": "gpt-4o", "stream": streams, "messages": [{"role": "user", "content": content}]})


@dataclass
class Server:
    pid: int
    port: int

    def call(self, path: str, body: str) -> None:
        headers = {"content-type": "application/json", "authorization": KEY}
        with urlopen(Request(f"http://127.0.0.1:{self.port}{path}", body.encode(), headers)) as reply:
            reply.read()

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def mebibytes(self) -> float:
        """What is resident now."""
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20

    def peak_mebibytes(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) / 1024

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


Running = contextlib.AbstractContextManager[Server]


@dataclass
class Rig:
    """Core 0 runs the load and the provider. Core 1 runs what is measured."""

    binary: Path
    folder: Path

    @contextlib.contextmanager
    def start(self, cores: str, command: list[str], config: str) -> Iterator[Server]:
        """Runs `command` followed by the path of `config`, in which PORT stands for a free port."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        path = self.folder / f"{port}.conf"
        path.write_text(config.replace("PORT", str(port)))
        command = [word.replace("PORT", str(port)) for word in command]
        child = subprocess.Popen(["taskset", "-c", cores, *command, path], stderr=subprocess.DEVNULL)
        try:
            while child.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            else:
                raise SystemExit(f"{command[0]} did not start with:\n{config}")
            yield Server(child.pid, port)
        finally:
            child.kill()
            child.wait()

    @functools.cached_property
    def certificate(self) -> Path:
        """A file with a key and a certificate for 127.0.0.1, which vouches for itself."""
        path = self.folder / "certificate.pem"
        flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=provider -keyout - -out -"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        command = f"openssl req {flags} {extensions}".split()
        path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
        return path

    def nginx(self, cores: str, server: str, http: str = "", listen: str = "") -> Running:
        config = f"""
            daemon off; master_process off; pid {self.folder}/PORT.pid; events {{ worker_connections 32768; }}
            http {{
                access_log off; keepalive_requests 1000000000; client_max_body_size 0; client_body_buffer_size 256k;
                {http}
                server {{ listen 127.0.0.1:PORT backlog=4096 {listen}; {server} }}
            }}"""
        return self.start(cores, ["nginx", "-e", "stderr", "-c"], config)

    def provider(self, text: str) -> Running:
        return self.nginx("0", canned(200, text))

    def tls_provider(self, text: str, protocol: str) -> Running:
        """Refuses any other `protocol`. Its mirror makes it read the whole body, which HTTP/2 would let it skip."""
        server = f"""
            ssl_certificate {self.certificate}; ssl_certificate_key {self.certificate}; ssl_protocols TLSv1.3;
            if ($server_protocol != {protocol}) {{ return 505; }}
            location / {{ mirror /read; try_files /none @answer; }}
            location = /read {{ return 204; }}
            location @answer {{ {canned(200, text)} }}"""
        return self.nginx("0", server, listen="ssl http2")

    def plain_proxy(self, provider: int, scheme: str = "http") -> Running:
        pool = f"upstream provider {{ server 127.0.0.1:{provider}; keepalive 256; keepalive_requests 1000000000; }}"
        passing = f'proxy_pass {scheme}://provider; proxy_http_version 1.1; proxy_set_header Connection "";'
        return self.nginx("1", f"location / {{ {passing} proxy_buffering off; proxy_ssl_protocols TLSv1.3; }}", pool)

    def gateway(self, provider: int, cores: str = "1", more: str = "", scheme: str = "http") -> Running:
        """`more` goes on in the table of the deployment `main`."""
        config = f"[deployments.main]\nbase_url = '{scheme}://127.0.0.1:{provider}/v1'\n"
        return self.start(cores, [str(self.binary), "serve", "--listen", "127.0.0.1:PORT", "--config"], config + more)

    def load(self, target: Server, script: str, seconds: int, connections: int = 32) -> tuple[int, int]:
        """Runs wrk with a Lua `script`, and gives the number of requests and of error statuses."""
        path = self.folder / f"{target.port}.lua"
        path.write_text(f'wrk.method = "POST"\nwrk.headers["content-type"] = "application/json"\n{KEYED}\n{script}')
        flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"--script={path}"]
        command = ["taskset", "-c", "0", "wrk", *flags, f"http://127.0.0.1:{target.port}{CHAT}"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        if "Socket errors" in report:
            raise SystemExit(report)
        requests, errors = (re.findall(pattern, report) for pattern in (r"(\d+) requests in", r"responses: (\d+)"))
        return int(requests[0]), sum(map(int, errors))

    def answered(self, target: Server, body: str, connections: int) -> int:
        """The calls that `target` answers in a second. None may fail."""
        requests, errors = self.load(target, f"wrk.body = [[{body}]]", 1, connections)
        if errors or not requests:
            raise SystemExit(f"{errors} of {requests} calls failed")
        return requests

    def microseconds(self, target: Server, body: str, connections: int = 32) -> float:
        """The CPU time that `target` takes for each call."""
        return self.microseconds_together([target], body, connections)

    def microseconds_together(self, targets: list[Server], body: str, connections: int = 32) -> float:
        """The CPU time for each call, of `targets` that share the connections."""
        # A gateway's first call loads the price table.
        for target in targets:
            target.call(CHAT, body)
        before, each = sum(target.cpu_seconds() for target in targets), connections // len(targets)
        with ThreadPoolExecutor() as pool:
            requests = sum(pool.map(lambda target: self.answered(target, body, each), targets))
        return (sum(target.cpu_seconds() for target in targets) - before) / requests * 1e6
