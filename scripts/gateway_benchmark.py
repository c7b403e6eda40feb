"""Measures what the gateway costs, on loopback. docs/reference/measurements.md has the method and the figures.

Run it on an idle Linux machine with two cores or more, nginx, wrk and openssl, after `cargo build --release`.
"""

import argparse
import asyncio
import itertools
import json
import os
import resource
import socket
import tempfile
import time
from pathlib import Path
from statistics import median

from gateway_rig import ANSWER, CHAT, MESSAGES_ANSWER, MESSAGES_STREAM, OPENING, STREAM, Rig, Server, canned, request

ROUNDS = 5
LOADS = {"1 KB prompt": (1_000, False), "120 KB prompt": (120_000, False), "short stream": (1_000, True)}


def compare(rig: Rig, name: str, gateway: Server, peer_name: str, peer: Server, body: str) -> None:
    """Prints the CPU for each call. The two take turns, so that a noisy moment hits both."""
    rounds = [(rig.microseconds(gateway, body), rig.microseconds(peer, body)) for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    print(f"{name}: {ours:.1f} us, {peer_name} {theirs:.1f} us, ratio {median(a / b for a, b in rounds):.2f}")


def calls(rig: Rig) -> None:
    for name, (size, streams) in LOADS.items():
        with (
            rig.provider(STREAM if streams else ANSWER) as provider,
            rig.gateway(provider.port) as gateway,
            rig.plain_proxy(provider.port) as nginx,
        ):
            compare(rig, name, gateway, "nginx", nginx, request(size, streams))


def tls(rig: Rig) -> None:
    """The provider is reached over TLS 1.3: by the gateway with HTTP/2, and by nginx with HTTP/1.1, its only way."""
    trust = f"[server]\nextra_ca_file = '{rig.certificate}'\n"
    for name, (size, streams) in LOADS.items():
        with (
            rig.tls_provider(STREAM if streams else ANSWER, "HTTP/2.0") as ours,
            rig.tls_provider(STREAM if streams else ANSWER, "HTTP/1.1") as theirs,
            rig.gateway(ours.port, more=trust, scheme="https") as gateway,
            rig.plain_proxy(theirs.port, "https") as nginx,
        ):
            compare(rig, name, gateway, "nginx", nginx, request(size, streams))


def translated(rig: Rig) -> None:
    """The gateway translates Chat Completions to Messages and back, and nginx only passes the bytes."""
    for name, (size, streams) in LOADS.items():
        with (
            rig.provider(MESSAGES_STREAM if streams else MESSAGES_ANSWER) as provider,
            rig.gateway(provider.port, more="translate_to = 'messages'\n") as gateway,
            rig.plain_proxy(provider.port) as nginx,
        ):
            compare(rig, name, gateway, "nginx", nginx, request(size, streams))


def pool(provider: int, members: int) -> str:
    """Config for a pool of `main` and others like it."""
    names = ["main", *(f"other-{n}" for n in range(1, members))]
    others = "".join(f"[deployments.{name}]\nbase_url = 'http://127.0.0.1:{provider}/v1'\n" for name in names[1:])
    return f"{others}[routes.'*']\ndeployments = [{names}]\n"


def pools(rig: Rig) -> None:
    with rig.provider(ANSWER) as provider, rig.gateway(provider.port) as plain:
        for members in (8, 100):
            with rig.gateway(provider.port, more=pool(provider.port, members)) as gateway:
                compare(rig, f"a pool of {members}", gateway, "one deployment", plain, request(1_000))


def clients(count: int, settings: str = "") -> str:
    """Config for named clients, whose usage goes in the ledger."""
    os.environ.update({f"CLIENT_{n}": f"ck-{n}" for n in range(count)})
    return "".join(f"[clients.team-{n}]\nkey_env = 'CLIENT_{n}'\n{settings}" for n in range(count))


def limited_clients(rig: Rig, count: int) -> str:
    """Config for named clients that each have every limit, and the access log."""
    limits = "concurrency = 1000\nrequests_per_minute = 100000000\nspend = { limit = 1000000 }\n"
    return f"{clients(count, limits)}[server]\naccess_log = '{rig.folder}/access.jsonl'\n"


def compare_with_default(rig: Rig, configs: dict[str, str]) -> None:
    """Prints what each config adds to a 1 KB call: in CPU under load, and in time to one call after another."""
    body = request(1_000)
    with rig.provider(ANSWER) as provider, rig.gateway(provider.port) as plain:
        for name, config in configs.items():
            with rig.gateway(provider.port, more=config) as gateway:
                compare(rig, name, gateway, "the default config", plain, body)
                turns = [[1000 / rig.answered(one, body, 1) for one in (gateway, plain)] for _ in range(2)]
                added, most = median(a - b for a, b in turns), rig.answered(gateway, body, 64)
            print(f"{name}: {added:.2f} ms added to a call, and {most} calls a second")


def teams(rig: Rig) -> None:
    configs = {f"{count} named clients with the ledger": clients(count) for count in (5, 1000)}
    compare_with_default(rig, configs | {"1000 with every limit and the access log": limited_clients(rig, 1000)})


def limit(rig: Rig) -> None:
    compare_with_default(rig, {"a spend limit in a state file": "[spend]\nlimit = 1000000\n"})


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
        body = json.dumps({"model": "m", "max_tokens": 9, "messages": messages}, separators=(",", ":"))
        settings = "translate_to = 'chat'\nprice = { input = 1, output = 1 }\n"
        with rig.provider(ANSWER) as provider, rig.gateway(provider.port, more=settings) as gateway:
            idle, cpu = gateway.mebibytes(), gateway.cpu_seconds()
            gateway.call("/v1/messages", body)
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
        pooled = pool(provider, 3).replace("/v1'\n", f"/v1'\n{member}")
        racing = f"{pooled}hedge_after = '10ms'\n{limited_clients(rig, 50)}"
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
    usual = (calls, tls, translated, pools, teams, limit, threads, bodies, translation, idle, streams)
    parts = {part.__name__: part for part in (*usual, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, all but soak")
    parser.add_argument("--binary", type=Path, default=Path("target/release/evenkeel"))
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        rig = Rig(arguments.binary, Path(folder))
        for part in [parts[arguments.part]] if arguments.part else usual:
            print(f"== {part.__name__}", flush=True)
            part(rig)


if __name__ == "__main__":
    main()
