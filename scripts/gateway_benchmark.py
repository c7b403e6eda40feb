"""Measures what the gateway costs, on loopback. docs/reference/performance.md has the method and the figures.

Run it on an idle Linux machine with two cores or more, nginx and wrk, after `cargo build --release`.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import resource
import socket
import tempfile
import time
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

from gateway_rig import ANSWER, CHAT, OPENING, STREAM, Rig, Server, canned, request

ROUNDS = 5


def calls(rig: Rig) -> None:
    """CPU for each call, beside nginx's. The two take turns, so that a noisy moment hits both."""
    loads = {"1 KB prompt": (1_000, False), "120 KB prompt": (120_000, False), "short stream": (1_000, True)}
    for name, (size, streams) in loads.items():
        with (
            rig.provider(STREAM if streams else ANSWER) as provider,
            rig.gateway(provider.port) as gateway,
            rig.plain_proxy(provider.port) as nginx,
        ):
            body = request(size, streams)
            rounds = [(rig.microseconds(gateway, body), rig.microseconds(nginx, body)) for _ in range(ROUNDS)]
        ours, theirs = map(median, zip(*rounds, strict=True))
        print(f"{name}: {ours:.1f} us, nginx {theirs:.1f} us, ratio {median(a / b for a, b in rounds):.2f}")


def company(rig: Rig, provider: int, clients: int, members: int) -> str:
    """Config for named clients that each have every limit, the access log, and a pool if there are several members."""
    limits = "concurrency = 1000\nrequests_per_minute = 100000000\nspend = { limit = 1000000 }\n"
    os.environ.update({f"CLIENT_{n}": f"ck-{n}" for n in range(clients)})
    names = ["main", *(f"other-{n}" for n in range(1, members))]
    return "".join(
        [
            *(f"[deployments.{name}]\nbase_url = 'http://127.0.0.1:{provider}/v1'\n" for name in names[1:]),
            *(f"[clients.team-{n}]\nkey_env = 'CLIENT_{n}'\n{limits}" for n in range(clients)),
            f"[routes.'*']\ndeployments = [{names}]\n[server]\naccess_log = '{rig.folder}/access.jsonl'\n",
        ]
    )


def teams(rig: Rig) -> None:
    """What named clients, the access log and pools add to a 1 KB call."""
    sizes = [(5, 1), (1000, 1), (5, 8), (1000, 100)]
    with rig.provider(ANSWER) as provider, contextlib.ExitStack() as stack:
        configs = ["", *(company(rig, provider.port, *size) for size in sizes)]
        gateways = [stack.enter_context(rig.gateway(provider.port, more=config)) for config in configs]
        rounds = [[rig.microseconds(gateway, request(1_000)) for gateway in gateways] for _ in range(ROUNDS)]
    for at, (clients, members) in enumerate(sizes, 1):
        cost, ratio = median(turn[at] for turn in rounds), median(turn[at] / turn[0] for turn in rounds)
        print(f"clients: {clients}, deployments: {members}: {cost:.1f} us, {ratio:.2f} times the default config")


def limit(rig: Rig) -> None:
    """What a spend limit in a state file adds to one call at a time, and how many calls a second it allows."""
    script, seconds = f"wrk.body = [[{request(1_000)}]]", 2

    def rate(gateway: Server, connections: int) -> float:
        requests, errors = rig.load(gateway, script, seconds, connections)
        if errors:
            raise SystemExit(f"{errors} of {requests} calls failed")
        return requests / seconds

    with (
        rig.provider(ANSWER) as provider,
        rig.gateway(provider.port) as free,
        rig.gateway(provider.port, more="[spend]\nlimit = 1000000\n") as limited,
    ):
        added = median(1000 / rate(limited, 1) - 1000 / rate(free, 1) for _ in range(ROUNDS))
        most = median(rate(limited, 64) for _ in range(ROUNDS))
    print(f"a spend limit adds {added:.2f} ms to a call, and allows {most:.0f} calls a second")


def threads(rig: Rig) -> None:
    """Two processes share nothing, so they show what merely sharing a core with the load costs."""
    with (
        rig.provider(ANSWER) as provider,
        rig.gateway(provider.port) as one,
        rig.gateway(provider.port, cores="0,1") as two,
        rig.gateway(provider.port) as left,
        rig.gateway(provider.port) as right,
    ):
        # Started on one core, each has one thread.
        for half in (left, right):
            os.sched_setaffinity(half.pid, {0, 1})
        body = request(1_000)
        rounds = [
            (rig.microseconds(two, body), rig.microseconds(one, body), rig.microseconds_together([left, right], body))
            for _ in range(ROUNDS)
        ]
    print(f"two threads: {median(turn[0] for turn in rounds):.1f} us")
    for at, peer in ((1, "one thread on a core of its own"), (2, "two processes of one thread")):
        cost, ratio = median(turn[at] for turn in rounds), median(turn[0] / turn[at] for turn in rounds)
        print(f"{peer}: {cost:.1f} us, ratio {ratio:.2f}")


def bodies(rig: Rig) -> None:
    with rig.provider(ANSWER) as provider, rig.gateway(provider.port) as gateway:
        for mebibytes in (1, 4, 16, 63):
            cost = median(rig.microseconds(gateway, request(mebibytes << 20), connections=1) for _ in range(3))
            print(f"{mebibytes} MiB body: {cost / mebibytes:.0f} us for each MiB")


def conversation(size: int, count: int) -> list[dict[str, object]]:
    text = json.loads(request(size // count))["messages"][0]["content"]
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn in range(count | 1)]


def tool_loop(size: int) -> list[dict[str, object]]:
    """Each call takes about 195 bytes, with its result."""
    messages: list[dict[str, object]] = [{"role": "user", "content": "hi"}]
    for number in range(size // 195):
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "f", "input": {"p": 1}}
        result = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": "ok"}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return messages


def translation(rig: Rig) -> None:
    """One large Messages request that is translated to Chat Completions, on a gateway that has done nothing else."""
    shapes = {
        "one message": lambda size: conversation(size, 1),
        "messages of 1 KiB": lambda size: conversation(size, size >> 10),
        "short tool calls": tool_loop,
    }
    for (shape, make), mebibytes in itertools.product(shapes.items(), (1, 10, 50)):
        messages = make(mebibytes << 20)
        body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}, separators=(",", ":")).encode()
        settings = "translate_to = 'chat'\nprice = { input = 1, output = 1 }\n"
        with rig.provider(ANSWER) as provider, rig.gateway(provider.port, more=settings) as gateway:
            idle, cpu = gateway.mebibytes(), gateway.cpu_seconds()
            call = Request(f"http://127.0.0.1:{gateway.port}/v1/messages", body, {"content-type": "application/json"})
            urlopen(call).close()
            grown, cpu = gateway.peak_mebibytes() - idle, gateway.cpu_seconds() - cpu
        print(f"{mebibytes} MiB in {shape}: {cpu * 1000:.0f} ms of CPU, {grown:.0f} MiB more at the peak")


def idle(rig: Rig) -> None:
    with rig.provider(ANSWER) as provider, rig.gateway(provider.port) as gateway:
        time.sleep(1)
        print(f"before any call: {gateway.mebibytes():.1f} MiB")
        rig.microseconds(gateway, request(1_000))
        time.sleep(15)
        print(f"15 s after a burst of priced calls: {gateway.mebibytes():.1f} MiB")


async def hold_streams(listener: socket.socket, proxy: Server, count: int) -> str:
    """Opens `count` streams through `proxy` that each stop after one token, and says what that costs."""
    writers = []

    async def provide(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.append(writer)
        await reader.readuntil(b"}]}")
        head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(f"{head}{len(OPENING):x}\r\n{OPENING}\r\n".encode())

    async def call(body: str) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writers.append(writer)
        writer.write(f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        await reader.readuntil(b"word")

    provider = await asyncio.start_server(provide, sock=listener.dup())
    idle, cpu = proxy.mebibytes(), proxy.cpu_seconds()
    for _ in range(count // 50):
        await asyncio.gather(*(call(request(1_000, streams=True)) for _ in range(50)))
    full, cpu = proxy.mebibytes(), proxy.cpu_seconds() - cpu
    provider.close()
    for writer in writers:
        writer.close()
    return f"{full:.0f} MiB in all; for each, {(full - idle) * 1024 / count:.1f} KiB and {cpu / count * 1e6:.0f} us"


def streams(rig: Rig) -> None:
    for count in (800, 2_000, 8_000):
        for name, start in (("evenkeel", rig.gateway), ("nginx", rig.plain_proxy)):
            with socket.create_server(("127.0.0.1", 0)) as listener, start(listener.getsockname()[1]) as proxy:
                print(f"{count} open streams, {name}: {asyncio.run(hold_streams(listener, proxy, count))}")


# Each call has a new model and a new key, one in four is a stream, and one in three is translated.
EVER_NEW = """
count = os.time() * 1000000
request = function()
  count = count + 1
  local id, streams = string.format("%.0f", count), tostring(count % 4 == 0)
  local body = '{"model":"m' .. id .. '","max_tokens":99,"stream":' .. streams
    .. ',"messages":[{"role":"user","content":"' .. id .. '"}]}'
  local path = count % 3 == 0 and "/v1/messages" or nil
  local headers = {authorization = "Bearer " .. streams .. id, ["x-evenkeel-key"] = "ck-" .. count % 50}
  return wrk.format(nil, path, headers, body)
end
"""


def soak(rig: Rig) -> None:
    """A million calls with clients, a pool, races, resuming, the cache and the log. One attempt in ten fails."""
    fates = {
        "broken": canned(500, '{"error":{"message":"internal error"}}'),
        "broke": canned(429, '{"error":{"code":"insufficient_quota"}}'),
        "cut": canned(200, OPENING),
        "dropped": "return 444;",
        "wellfalse": canned(200, ANSWER),
        "welltrue": canned(200, STREAM),
    }
    choose = "split_clients $request_id $fate { 4% broken; 2% broke; 3% cut; 1% dropped; * well; }"
    # nginx cannot read the body here, so the key says whether the call is a stream.
    choose += "map $fate$http_authorization $place { ~^well.*true welltrue; ~^well wellfalse; default $fate; }"
    places = "".join(f"location = /{name} {{ {reply} }}" for name, reply in fates.items())
    member = "forward_key = true\ntranslate_to = 'chat'\nresume_with = 'prefix'\nprice = { input = 1, output = 1 }\n"

    def settings(provider: int) -> str:
        pooled = company(rig, provider, 50, 3).replace("/v1'\n", f"/v1'\n{member}")
        racing = pooled.replace("[server]", "hedge_after = '10ms'\n[server]")
        return f"{member}{racing}[retry]\ndelay = '1ms'\n[cache]\nmax_size = '16MiB'\n"

    with (
        rig.nginx("0", f"rewrite ^ /$place; {places}", choose) as provider,
        rig.gateway(provider.port, more=settings(provider.port)) as gateway,
    ):
        total = 0
        while total < 1_000_000:
            requests, errors = rig.load(gateway, EVER_NEW, 10, connections=64)
            total += requests
            size = f"{gateway.mebibytes():.0f} MiB, {gateway.descriptors()} descriptors"
            print(f"{total} calls: {size}, {errors / requests:.1%} error statuses", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (calls, teams, limit, threads, bodies, translation, idle, streams, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--binary", type=Path, default=Path("target/release/evenkeel"))
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        parts[arguments.part](Rig(arguments.binary, Path(folder)))


if __name__ == "__main__":
    main()
