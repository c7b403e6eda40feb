"""Calls that are not chat, through the official SDKs, to a provider that gives canned replies."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sdks import App
from servers import evenkeel

Reply = tuple[int, str, list[str | float]]
"""A status, a content type, and the pieces of a body with the seconds between them."""
Serve = Callable[..., tuple[App, list[tuple[str, bytes]]]]

JSON = "application/json"


@pytest.fixture
def serve(tmp_path: Path) -> Iterator[Serve]:
    """Starts a gateway whose provider gives these replies in turn. Gives an app, and each call's path and body."""
    with contextlib.ExitStack() as stack:

        def start(*replies: Reply) -> tuple[App, list[tuple[str, bytes]]]:
            calls: list[tuple[str, bytes]] = []

            class Canned(BaseHTTPRequestHandler):
                def do_POST(self) -> None:
                    status, kind, pieces = replies[len(calls)]
                    calls.append((self.path, self.rfile.read(int(self.headers.get("content-length", 0)))))
                    self.send_response_only(status)
                    self.send_header("content-type", kind)
                    self.end_headers()
                    for piece in pieces:
                        if isinstance(piece, str):
                            self.wfile.write(piece.encode())
                        else:
                            time.sleep(piece)

                do_GET = do_POST

            provider = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Canned))
            threading.Thread(target=provider.serve_forever, args=[0.005], daemon=True).start()
            stack.callback(provider.shutdown)
            config = tmp_path / "evenkeel.toml"
            config.write_text(
                f'retry.delay = "1ms"\n[deployments.main]\nbase_url = "http://127.0.0.1:{provider.server_port}"\n'
                'model = "renamed"\n'
            )
            return App(stack.enter_context(evenkeel("serve", "--config", config))), calls

        yield start


def test_a_transcription_is_renamed_and_retried(serve: Serve) -> None:
    app, calls = serve((503, JSON, ["{}"]), (200, JSON, ['{"text":"hello"}']))
    sound = bytes(range(256))
    with app.openai() as client:
        assert client.audio.transcriptions.create(model="ears", file=("a.mp3", sound)).text == "hello"
    assert [b"\r\nrenamed\r\n" in body and sound in body for _, body in calls] == [True, True]


def test_a_batchs_results_come_through_the_gateway(serve: Serve) -> None:
    batch = {"id": "b1", "results_url": "http://127.0.0.1:1/v1/messages/batches/b1/results"}
    line = '{"custom_id":"one","result":{"type":"canceled"}}\n'
    app, calls = serve((200, JSON, [json.dumps(batch)]), (200, "application/binary", [line]))
    with app.anthropic() as client:
        client._strict_response_validation = False
        assert [result.custom_id for result in client.messages.batches.results("b1")] == ["one"]
    assert calls[1][0] == "/v1/messages/batches/b1/results"


def test_a_cut_interaction_ends_in_an_error_event(serve: Serve) -> None:
    delta = {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "half"}}
    app, _ = serve((200, "text/event-stream", [f"event: step.delta\ndata: {json.dumps(delta)}\n\n", 0.1]))
    with app.gemini() as client:
        events = client.interactions.create(model="m", input="hi", stream=True)
        assert [event.event_type for event in events] == ["step.delta", "error"]


def test_blank_lines_outlast_the_sdks_timeout(serve: Serve) -> None:
    blank_lines: list[str | float] = ["\n", 0.25] * 14
    app, calls = serve((200, JSON, [*blank_lines, '{"choices":[{"message":{"content":"hello"}}]}']))
    with app.openai() as client:
        client._strict_response_validation = False
        reply = client.chat.completions.create(model="m", messages=[], timeout=3)
    assert (reply.choices[0].message.content, len(calls)) == ("hello", 1)
