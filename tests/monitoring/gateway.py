"""A gateway with something of everything to show."""

import contextlib
import json
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from incident import closed_port
from servers import evenkeel

ROOT = Path(__file__).parents[2]
KEY = "ck-watcher"
ADMIN_KEY = "ak-operator"
SCENARIO = """
[load]
output_tokens = 5
[[providers]]
latency = "1ms"
quota = { tokens_per_minute = 900000 }
[[providers]]
latency = "1ms"
phases = [{ faults = { server_error = 1 } }]
"""
CONFIG = """
server.client_keys_env = "CLIENTS"
server.admin_keys_env = "ADMINS"
clients.search = {{ key_env = "SEARCH", spend = {{ limit = 50, per = "month" }} }}
clients.support.key_env = "SUPPORT"
retry = {{ max_attempts = 2, delay = "1ms" }}
breaker = {{ min_throughput = 3, break_duration = "10m", window = "10m" }}
spend = {{ limit = 500, per = "month" }}
fleet.url = "redis://127.0.0.1:{redis_port}"

[deployments.primary]
base_url = "{mock}/2/v1"
price = {{ input = {price}, output = {price} }}

[deployments.backup]
base_url = "{mock}/v1"
concurrency = 8
price = {{ input = {price}, output = {price} }}

[routes.lonely]
deployments = ["primary"]

[routes."*"]
deployments = ["primary", "backup"]
"""


@dataclass
class Gateway:
    """`primary` always fails and `backup` always answers, but the model `lonely` has no backup."""

    url: str
    key: str = KEY

    def send(self, path: str, body: object = None, caller_id: str = "test") -> tuple[int, str]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json", "x-request-id": caller_id}
        try:
            with urllib.request.urlopen(urllib.request.Request(self.url + path, data, headers)) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def chat(self, model: str = "gpt-4o", *, stream: bool = False, caller_id: str = "test") -> int:
        messages = [{"role": "user", "content": "a private prompt"}]
        return self.send("/v1/chat/completions", {"model": model, "messages": messages, "stream": stream}, caller_id)[0]


@contextlib.contextmanager
def redis(folder: Path) -> Iterator[int]:
    """The port of an empty Redis."""
    command = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--port"]
    with (
        closed_port() as port,
        subprocess.Popen([*command, str(port)], cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            assert server.stdout and any("Ready to accept connections" in line for line in server.stdout)
            yield port
        finally:
            server.kill()


@contextlib.contextmanager
def running(folder: Path, mock: str, price: float = 1000) -> Iterator[Gateway]:
    config = folder / "evenkeel.toml"
    with redis(folder) as port:
        config.write_text(CONFIG.format(mock=mock, redis_port=port, price=price))
        keys = {"CLIENTS": KEY, "ADMINS": ADMIN_KEY, "SEARCH": "ck-search", "SUPPORT": "ck-support"}
        with evenkeel("serve", "--config", config, **keys) as url:
            yield Gateway(url)
