"""The bodies of OpenAI's completion API, as far as they bear on time."""

import re
import time
import uuid
from collections.abc import Hashable, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from npucli.llm.serving.cache import Segment

Json = dict[str, Any]
Count = Annotated[int, Meta(ge=1)]
# Each is one token in the common tokenisers, so a client that counts the text counts rightly.
_PLACEHOLDER = (" simulated", " placeholder", " text")
# No tokeniser is loaded. Most of them make one token of a word, three digits or any other sign,
# and more of a name or of capitals. On English this is within 7% of GPT-2's and SmolLM2's counts.
_TOKEN = re.compile(r"[A-Z][a-z]{1,3}|[a-z]{1,12}|[A-Z]{1,2}|[0-9]{1,3}|\n|\S")


class Part(Struct):
    type: str
    text: str = ""


class Message(Struct):
    role: str
    content: str | list[Part] | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class Ask(Struct):
    """Fields that only steer which words come, such as `temperature`, are passed over."""

    model: str | None = None
    prompt: str | list[int | str | list[int]] | None = None
    messages: list[Message] | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: int | None = None
    echo: bool | None = None
    logprobs: bool | int | None = None

    def tokens(self, is_chat: bool) -> Sequence[Hashable]:
        """The prompt's. ValueError says what is wrong with the request."""
        if (self.n or 1) != 1 or self.echo or self.logprobs:
            raise ValueError("n, echo and logprobs are not simulated.")
        if is_chat:
            return [token for message in self.messages or () for token in _tokens_of(message)]
        prompt = self.prompt if isinstance(self.prompt, list) else [self.prompt or ""]
        if all(isinstance(each, int) for each in prompt):
            return [each for each in prompt if isinstance(each, int)]
        if len(prompt) > 1:
            raise ValueError("Several prompts in one request are not simulated.")
        return prompt[0] if isinstance(prompt[0], list) else _TOKEN.findall(str(prompt[0]))


def _tokens_of(message: Message) -> list[str]:
    content = message.content or ""
    parts = [Part("text", content)] if isinstance(content, str) else content
    if any(part.type != "text" for part in parts):
        raise ValueError("Only text is simulated.")
    # A chat template puts marks around each message.
    return ["<", message.role, *(t for part in parts for t in _TOKEN.findall(part.text)), ">"]


def pages(tokens: Sequence[Hashable], page_tokens: int) -> tuple[Segment, ...]:
    key, segments = 0, []
    for end in range(page_tokens, len(tokens) + 1, page_tokens):
        key = hash((key, *tokens[end - page_tokens : end]))
        segments.append(Segment(key, page_tokens))
    return tuple(segments)


def error_body(status: int, kind: str, message: str) -> Json:
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


class Answer:
    """One request's answer, whole or in chunks."""

    def __init__(self, model: str, is_chat: bool, prompt_tokens: int) -> None:
        self._is_chat, self._prompt_tokens = is_chat, prompt_tokens
        self.tokens = 0
        self._head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": "npu-simulated",
        }

    def _text(self, tokens: int) -> str:
        start, self.tokens = self.tokens, self.tokens + tokens
        return "".join(_PLACEHOLDER[n % len(_PLACEHOLDER)] for n in range(start, self.tokens))

    def _body(self, chat_object: str, choices: list[Json]) -> Json:
        kind = chat_object if self._is_chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices}

    def _choice(self, field: str, tokens: int, reason: str | None) -> Json:
        role = {} if self.tokens else {"role": "assistant"}
        text = self._text(tokens)
        content = {field: {**role, "content": text}} if self._is_chat else {"text": text}
        return {"index": 0, **content, "logprobs": None, "finish_reason": reason}

    def usage(self) -> Json:
        counts = {"prompt_tokens": self._prompt_tokens, "completion_tokens": self.tokens}
        return {"usage": {**counts, "total_tokens": sum(counts.values())}}

    def whole(self, tokens: int, reason: str) -> Json:
        body = self._body("chat.completion", [self._choice("message", tokens, reason)])
        return body | self.usage()

    def chunk(self, tokens: int, reason: str | None) -> Json:
        return self._body("chat.completion.chunk", [self._choice("delta", tokens, reason)])

    def usage_chunk(self) -> Json:
        return self._body("chat.completion.chunk", []) | self.usage()
