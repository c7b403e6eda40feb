"""`evenkeel.start`"""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import evenkeel
import openai
import pytest

from support import Provider, is_listening, next_line, script, until


def chat(url: str, key: str | None, **headers: str) -> str | None:
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, default_headers=headers) as client:
        reply = client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
    return reply.choices[0].message.content


def test_a_failed_call_is_rescued_with_the_sdks_own_key(provider: Provider) -> None:
    provider.answer = lambda _: 500 if len(provider.calls) == 1 else "Hello"
    with evenkeel.start(upstream=provider.url) as gateway:
        assert (gateway.api_key, chat(gateway.url, "sk-own")) == (None, "Hello")
        until(lambda: gateway.status()["total"]["rescued"] == 1)
    assert [call.key for call in provider.calls] == ["Bearer sk-own"] * 2
    assert not is_listening(gateway.url)
    gateway.close()
    with pytest.raises(evenkeel.EvenkeelError, match="has stopped"):
        gateway.status()


def test_a_stored_key_is_guarded_by_a_random_one(provider: Provider, monkeypatch: pytest.MonkeyPatch) -> None:
    Path("key").write_text("sk-stored")
    Path("evenkeel.toml").write_text(f'[deployments.a]\nbase_url = "{provider.url}"\napi_key_file = "key"')
    config = {"deployments": {"a": {"base_url": provider.url, "api_key_file": Path("key"), "model": None}}}
    with evenkeel.start(config=config) as first, evenkeel.start(config=Path("evenkeel.toml")) as second:
        for gateway, other in [(first, second), (second, first)]:
            assert gateway.api_key and gateway.api_key not in repr(gateway)
            assert chat(gateway.url, gateway.api_key) == "Hello"
            with pytest.raises(openai.AuthenticationError):
                chat(gateway.url, other.api_key)
        monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
        assert first.status()["deployments"][0]["name"] == "a"
    assert [call.key for call in provider.calls] == ["Bearer sk-stored"] * 2


def test_a_forwarded_key_can_go_beside_the_random_one(provider: Provider) -> None:
    Path("key").write_text("sk-stored")
    provider.answer = lambda call: 402 if call.key == "Bearer sk-own" else "Hello"
    # The order of the dictionary is the order of fallback.
    own, stored = {"base_url": provider.url, "forward_key": True}, {"base_url": provider.url, "api_key_file": "key"}
    with evenkeel.start(config={"deployments": {"z": own, "a": stored}}) as gateway:
        assert chat(gateway.url, "sk-own", **{"x-evenkeel-key": gateway.api_key or ""}) == "Hello"
    assert [call.key for call in provider.calls] == ["Bearer sk-own", "Bearer sk-stored"]


def test_a_bad_config_raises_the_gateways_message() -> None:
    Path("bad.toml").write_text("[retry]\nmax_atempts = 3")
    with pytest.raises(evenkeel.EvenkeelError, match=r"^bad\.toml, line 2: .*max_atempts"):
        evenkeel.start(config="bad.toml")
    with pytest.raises(evenkeel.EvenkeelError, match=r"^config: .*max_atempts"):
        evenkeel.start(config={"retry": {"max_atempts": 3}})
    with pytest.raises(evenkeel.EvenkeelError, match="exactly one of"):
        evenkeel.start()
    with pytest.raises(TypeError, match="type set"):
        evenkeel.start(config={"routes": {"*": {"deployments": {"a"}}}})


def test_close_frees_the_spend_file_for_the_next_gateway(provider: Provider) -> None:
    config = {"spend": {"limit": 1, "file": "spend.json"}, "deployments": {"a": {"base_url": provider.url}}}
    with evenkeel.start(config=config) as gateway:
        chat(gateway.url, "unused")
    with evenkeel.start(config=config) as gateway:
        assert gateway.status()["spend_limit"]["spent"] > 0


def test_it_outlives_its_thread_and_its_object(provider: Provider) -> None:
    with ThreadPoolExecutor() as pool:
        url = pool.submit(lambda: evenkeel.start(upstream=provider.url).url).result()
    gc.collect()
    assert chat(url, "sk-own") == "Hello"


def test_a_finished_script_exits_in_silence_and_leaves_no_gateway() -> None:
    with script("print(evenkeel.start(demo=True).url)") as process:
        url, errors = process.communicate()
    assert (process.returncode, errors, is_listening(url.strip())) == (0, "", False)


def test_it_ends_when_its_parent_is_killed_even_if_a_fork_lives_on() -> None:
    with script("url = evenkeel.start(demo=True).url\nif os.fork(): print(url)\nsignal.pause()") as process:
        url = next_line(process)
        assert is_listening(url)
        process.kill()
        until(lambda: not is_listening(url))


def test_a_fork_can_use_it_and_does_not_close_it() -> None:
    with script("""
with evenkeel.start(demo=True) as gateway:
    if not os.fork():
        sys.exit(gateway.status()["draining"])
    print(os.wait()[1], gateway.status()["draining"])
""") as process:
        assert next_line(process) == "0 False"


def test_it_outlives_a_ctrl_c() -> None:
    with script("""
signal.signal(signal.SIGINT, signal.default_int_handler)
gateway = evenkeel.start(demo=True)
try:
    print("ready")
    input()
except KeyboardInterrupt:
    print(gateway.status()["draining"])
""") as process:
        assert next_line(process) == "ready"
        os.killpg(process.pid, signal.SIGINT)
        assert next_line(process) == "False"
