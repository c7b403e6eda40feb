"""One question, asked through each official SDK as an application would ask it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anthropic
import openai
from google import genai
from google.genai import errors as genai_errors

Said = tuple[str | None, int | None]
"""An answer's text and its output tokens."""

SDK_ERRORS = (openai.APIError, anthropic.APIError, genai_errors.APIError)


@dataclass
class App:
    url: str
    stream: bool = False
    key: str = "any"
    model: str = "m"
    prompt: str = "hi"
    # OpenAI's and Anthropic's default is 2. Google's SDK does not retry unless it is told to.
    sdk_retries: int = 0
    # A stream's text as it arrives, which outlives an error.
    heard: list[str] = field(default_factory=list)

    def openai(self) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=self.key, max_retries=self.sdk_retries, _strict_response_validation=True
        )

    def anthropic(self) -> anthropic.Anthropic:
        return anthropic.Anthropic(
            base_url=self.url, api_key=self.key, max_retries=self.sdk_retries, _strict_response_validation=True
        )

    def gemini(self) -> genai.Client:
        return genai.Client(api_key=self.key, http_options={"base_url": self.url})


def chat(app: App) -> Said:
    ask: list[openai.types.chat.ChatCompletionMessageParam] = [{"role": "user", "content": app.prompt}]
    with app.openai() as client:
        completions = client.chat.completions
        reply: openai.types.chat.ChatCompletion
        if app.stream:
            with completions.stream(model=app.model, messages=ask, stream_options={"include_usage": True}) as events:
                app.heard.extend(event.delta for event in events if event.type == "content.delta")
                reply = events.get_final_completion()
        else:
            reply = completions.create(model=app.model, messages=ask)
    return reply.choices[0].message.content, reply.usage.completion_tokens if reply.usage else None


def responses(app: App) -> Said:
    with app.openai() as client:
        reply: openai.types.responses.Response
        if app.stream:
            with client.responses.stream(model=app.model, input=app.prompt) as events:
                app.heard.extend(event.delta for event in events if event.type == "response.output_text.delta")
                reply = events.get_final_response()
        else:
            reply = client.responses.create(model=app.model, input=app.prompt)
    return reply.output_text, reply.usage.output_tokens if reply.usage else None


def messages(app: App) -> Said:
    ask: list[anthropic.types.MessageParam] = [{"role": "user", "content": app.prompt}]
    with app.anthropic() as client:
        reply: anthropic.types.Message
        if app.stream:
            with client.messages.stream(model=app.model, max_tokens=64, messages=ask) as events:
                app.heard.extend(events.text_stream)
                reply = events.get_final_message()
        else:
            reply = client.messages.create(model=app.model, max_tokens=64, messages=ask)
    return "".join(block.text for block in reply.content if block.type == "text"), reply.usage.output_tokens


def gemini(app: App) -> Said:
    with app.gemini() as client:
        if app.stream:
            parts = []
            for part in client.models.generate_content_stream(model=app.model, contents=app.prompt):
                parts.append(part)
                app.heard.append(part.text or "")
        else:
            parts = [client.models.generate_content(model=app.model, contents=app.prompt)]
    usage = parts[-1].usage_metadata
    return "".join(part.text or "" for part in parts), usage.candidates_token_count if usage else None


Dialect = Callable[[App], Said]
DIALECTS = [chat, responses, messages, gemini]
