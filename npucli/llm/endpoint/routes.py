"""The routes that clients of vLLM use."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from npucli.llm.endpoint.metrics import Metrics
from npucli.llm.endpoint.protocol import Answer, Ask, Json, StreamOptions, error_body, pages
from npucli.llm.endpoint.replica import EngineDead, Replica, now_us, run
from npucli.llm.serving.engine import Request
from npucli.llm.serving.memory import Account
from npucli.llm.serving.steps import StepCost
from npucli.units import MIB

_MAX_BODY_BYTES = 16 * MIB
# OpenAI's default for a completion. A chat goes on until the model stops.
_COMPLETION_TOKENS = 16
_DEAD = error_body(500, "InternalServerError", "EngineDeadError: a device failed under the engine.")


def _reply(body: Json) -> web.Response:
    status = body["error"]["code"] if "error" in body else 200
    encoded = msgspec.json.encode(body)
    return web.Response(body=encoded, status=status, content_type="application/json")


def _event(body: Json) -> bytes:
    return b"data: " + msgspec.json.encode(body) + b"\n\n"


class Routes:
    """`pace` gives the cost of a step on the devices as they are now."""

    def __init__(
        self, pace: Callable[[], StepCost], memory: Account, name: str, answer_tokens: int
    ) -> None:
        self._deployment, self._name, self._answer_tokens = pace().deployment, name, answer_tokens
        self._pace, self._metrics, self._started = pace, Metrics(), int(time.time())
        numbers = range(self._deployment.layout.dp)
        self.replicas = [Replica(pace, memory, self._metrics, n, name) for n in numbers]

    def application(self) -> web.Application:
        application = web.Application(client_max_size=_MAX_BODY_BYTES)
        application.router.add_get("/health", self._health)
        application.router.add_get("/ping", self._health)
        application.router.add_get("/metrics", self._scrape)
        application.router.add_get("/v1/models", self._models)
        application.router.add_post("/v1/completions", self._complete)
        application.router.add_post("/v1/chat/completions", self._complete)
        application.cleanup_ctx.append(self._stepping)
        return application

    async def _stepping(self, _: web.Application) -> AsyncIterator[None]:
        groups = len(self.replicas) // self._deployment.layout.expert_replicas
        runs = (run(self.replicas[number::groups], self._pace) for number in range(groups))
        tasks = [asyncio.create_task(each) for each in runs]
        yield
        for task in tasks:
            task.cancel()

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(status=503 if self.replicas[0].is_dead else 200)

    async def _scrape(self, _: web.Request) -> web.Response:
        body = generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _models(self, _: web.Request) -> web.Response:
        card = {"id": self._name, "object": "model", "created": self._started}
        card |= {"owned_by": "npu-simulated", "max_model_len": self._deployment.max_tokens}
        return _reply({"object": "list", "data": [card]})

    def _request(self, ask: Ask, is_chat: bool, arrival_us: float) -> tuple[Request, str]:
        """The request for the engine, and why its answer will end."""
        tokens, most = ask.tokens(is_chat), self._deployment.max_tokens
        if not tokens:
            raise ValueError(f"{'messages' if is_chat else 'prompt'} is missing or empty.")
        limit = ask.max_completion_tokens or ask.max_tokens
        usual = self._answer_tokens if is_chat else _COMPLETION_TOKENS
        output = limit or max(min(usual, most - len(tokens)), 1)
        if len(tokens) + output > most:
            asked = f"{len(tokens)} in the prompt and {output} in the answer"
            raise ValueError(f"This model's maximum context length is {most} tokens, not {asked}.")
        prefix = pages(tokens, self._deployment.settings.page_tokens)
        stops = is_chat and not limit and output == usual
        return Request(len(tokens), output, arrival_us, prefix), "stop" if stops else "length"

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        arrival_us, is_chat = now_us(), "chat" in http.path
        try:
            ask = msgspec.json.decode(await http.read(), type=Ask)
            request, reason = self._request(ask, is_chat, arrival_us)
        except (ValueError, RecursionError) as error:
            return _reply(error_body(400, "BadRequestError", str(error)))
        if ask.model and ask.model not in (self._name, self._deployment.model.name):
            message = f"The model `{ask.model[:200]}` does not exist."
            return _reply(error_body(404, "NotFoundError", message))
        replica = min(self.replicas, key=lambda each: each.requests)
        if replica.is_dead:
            return _reply(_DEAD)
        answer = Answer(self._name, is_chat, request.prompt_tokens)
        if ask.stream:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            events = _events(
                replica, request, answer, reason, ask.stream_options or StreamOptions()
            )
            async with aclosing(events):
                with suppress(ConnectionError):  # The client has gone, which aborts its request.
                    await response.prepare(http)
                    async for event in events:
                        await response.write(event)
            return response
        try:
            tokens = sum([count async for count in replica.generate(request)])
        except EngineDead:
            return _reply(_DEAD)
        replica.meter.ended(reason)
        return _reply(answer.whole(tokens, reason))


async def _events(
    replica: Replica, request: Request, answer: Answer, reason: str, options: StreamOptions
) -> AsyncGenerator[bytes, None]:
    try:
        async with aclosing(replica.generate(request)) as steps:
            async for tokens in steps:
                is_last = answer.tokens + tokens == request.output_tokens
                if is_last:
                    replica.meter.ended(reason)
                chunk = answer.chunk(tokens, reason if is_last else None)
                yield _event(chunk | answer.usage() if options.continuous_usage_stats else chunk)
        if options.include_usage:
            yield _event(answer.usage_chunk())
    except EngineDead:
        yield _event(_DEAD)
    yield b"data: [DONE]\n\n"
