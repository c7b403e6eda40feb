"""The `evenkeel` command that the wheel installs."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

from support import Provider

COMMAND = Path(sys.executable).with_name("evenkeel")


def test_the_command_has_the_packages_version_and_the_binarys_exit_codes() -> None:
    for command in ([str(COMMAND)], [sys.executable, "-m", "evenkeel"]):
        version = subprocess.check_output([*command, "--version"], text=True)
        assert version.split() == ["evenkeel", importlib.metadata.version("evenkeel")]
        assert subprocess.run([*command, "chek"], capture_output=True).returncode == 2


@pytest.mark.parametrize("has_own_key", [False, True])
def test_run_points_each_official_sdk_at_the_gateway(
    provider: Provider, has_own_key: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("STORED", "sk-stored")
    config = f'[deployments.stored]\nbase_url = "{provider.url}"\napi_key_env = "STORED"\ntranslate_to = "chat"\n'
    if has_own_key:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-own")
        config = f'[deployments.own]\nbase_url = "{provider.url}"\nforward_key = true\napis = ["chat"]\n{config}'
    Path("evenkeel.toml").write_text(config)
    program = """
import anthropic, openai
from google import genai
messages = [{"role": "user", "content": "Hi"}]
print(openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content)
print(anthropic.Anthropic().messages.create(model="m", messages=messages, max_tokens=9).content[0].text)
with genai.Client() as client:
    print(client.models.generate_content(model="m", contents="Hi").text)
"""
    output = subprocess.check_output([COMMAND, "run", "--config", "evenkeel.toml", "--", sys.executable, "-c", program])
    assert output.split() == [b"Hello"] * 3
    keys = ["sk-own" if has_own_key else "sk-stored", "sk-stored", "sk-stored"]
    assert [call.key for call in provider.calls] == [f"Bearer {key}" for key in keys]
