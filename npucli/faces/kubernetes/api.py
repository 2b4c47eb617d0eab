"""The API server: requests, and copies of its lists that watches keep up to date.

The client library reads the kubeconfig and holds the connections. Bodies are decoded into our own
small records, since its models would cost more than all else that we do.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
from kubernetes_asyncio import client, config
from msgspec import Struct

from npucli.errors import BadInput
from npucli.faces.kubernetes.objects import Json, Metadata, Object
from npucli.faces.kubernetes.setup import NO_ANSWER, Setup

T = TypeVar("T", bound=Object)

RETRY_S = 0.25
_OWN_HOSTS = ("127.0.0.1", "::1", "localhost")
_REQUEST_S = 30
# The API server ends a watch after this long, so a longer silence is a dead connection.
_WATCH_S = 300


class ApiError(Exception):
    """`status` is HTTP's, or 0 when there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status in (0, 409, 410, 429) or self.status >= 500


class Api:
    def __init__(self, library: client.ApiClient) -> None:
        self._library = library
        self.url: str = library.configuration.host or ""

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Json | None, query: Json, limit_s: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        library = self._library
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}", "User-Agent": "npu-kubelet"}
        for setting in (await library.configuration.auth_settings()).values():
            headers[setting["key"]] = setting["value"]
        url = self.url + path
        try:
            async with await library.rest_client.request(
                method, url, query, headers, body, _preload_content=False, _request_timeout=limit_s
            ) as response:
                if not response.ok:
                    raise ApiError(response.status, _reason(await response.text()))
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"{NO_ANSWER} ({error or 'timeout'})") from None

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> bytes:
        async with self._open(method, path, body, query, _REQUEST_S) as response:
            return await response.read()

    async def has(self, path: str) -> bool:
        with suppress(ApiError):
            await self.call("GET", path)
            return True
        return False

    async def watch(self, path: str, **query: str) -> AsyncIterator[bytes]:
        query |= {"watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(_WATCH_S)}
        async with self._open("GET", path, None, query, _WATCH_S + _REQUEST_S) as response:
            async for line in response.content:
                yield line


def _reason(body: str) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(msgspec.json.decode(body)["message"])
    return body.strip()[:500]


@asynccontextmanager
async def connected(setup: Setup, key_folder: str | None = None) -> AsyncIterator[Api]:
    """The library unpacks keys into files, and removes them at exit. One that is killed cannot."""
    settings = client.Configuration()
    try:
        await config.load_kube_config(
            setup.kubeconfig,
            client_configuration=settings,
            persist_config=False,
            temp_file_path=key_folder,
        )
        # As for kubectl, a proxy in the environment is for other hosts than our own.
        settings.trust_env = urlsplit(settings.host or "").hostname not in _OWN_HOSTS
        library = client.ApiClient(settings)
    # The library lets through whatever a file of another shape runs into.
    except Exception as error:
        message = f"{setup.kubeconfig} is not a usable kubeconfig: {' '.join(str(error).split())}"
        hint = "Check it with `kubectl --kubeconfig FILE get nodes`."
        raise BadInput("bad_kubeconfig", message, hint) from None
    async with library:
        yield Api(library)


class _List(Struct, Generic[T]):
    metadata: Metadata
    items: list[T]


def items_of(body: bytes, kind: type[T]) -> list[T]:
    anything: Any = _List
    return list(msgspec.json.decode(body, type=anything[kind]).items)


class _Change(Struct, Generic[T]):
    type: str
    object: T


class Mirror(Generic[T]):
    """A list of objects, filed under a key of each. `changed` gathers the keys that were hit."""

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        wake: asyncio.Event,
        key_of: Callable[[T], str] = lambda each: each.metadata.name,
        **query: str,
    ) -> None:
        self.path, self.kind = path, kind
        self._api, self._wake, self._key_of, self._query = api, wake, key_of, query
        self._version = 0
        self._filed: dict[str, dict[str, T]] = {}
        self.by_uid: dict[str, T] = {}
        self.changed: set[str] = set()
        # Counts every change.
        self.changes = 0
        self.is_listed = False
        self.problem: ApiError | None = None

    def under(self, key: str) -> list[T]:
        return list(self._filed.get(key, {}).values())

    def get(self, key: str) -> T | None:
        return next(reversed(self._filed.get(key, {}).values()), None)

    def take_changed(self) -> set[str]:
        changed, self.changed = self.changed, set()
        return changed

    def note_written(self, body: bytes, *, is_new: bool) -> None:
        """Take an object from the answer to a write, so that the next pass does not repeat it."""
        written = msgspec.json.decode(body, type=self.kind)
        if _version_of(written) > self._version:
            self._put(written)
        # What we have just made is no news.
        if is_new and self.by_uid.get(written.metadata.uid) == written:
            self.changed.discard(self._key_of(written))

    async def follow(self) -> None:
        """Runs for ever. Whatever breaks a watch, the list is read again and nothing is lost."""
        anything: Any = _Change
        decode = msgspec.json.Decoder(anything[self.kind]).decode
        while True:
            try:
                if not self.is_listed:
                    await self.read()
                since = str(self._version)
                async for line in self._api.watch(self.path, resourceVersion=since, **self._query):
                    self._apply(decode(line))
            # An error in the stream is a Status, and a stream that is cut is no JSON.
            except (ApiError, msgspec.DecodeError) as error:
                self.is_listed = False
                self.problem = error if isinstance(error, ApiError) else None
                self._wake.set()
            await asyncio.sleep(RETRY_S)

    async def read(self) -> None:
        """Afterwards the copy holds all that was done before the call."""
        anything: Any = _List
        body = await self._api.call("GET", self.path, None, **self._query)
        listed = msgspec.json.decode(body, type=anything[self.kind])
        if self.is_listed and int(listed.metadata.resource_version) <= self._version:
            return
        self._version = int(listed.metadata.resource_version)
        for uid in self.by_uid.keys() - {each.metadata.uid for each in listed.items}:
            if _version_of(self.by_uid[uid]) <= self._version:
                self._remove(uid)
        for each in listed.items:
            self._put(each)
        self.is_listed, self.problem = True, None
        self._wake.set()

    def _apply(self, change: "_Change[T]") -> None:
        if change.type == "ERROR":
            raise ApiError(410, "the watch has fallen behind")
        if _version_of(change.object) <= self._version:
            return
        self._version = _version_of(change.object)
        if change.type == "DELETED":
            self._remove(change.object.metadata.uid)
        elif change.type != "BOOKMARK":
            self._put(change.object)

    def _put(self, new: T) -> None:
        uid = new.metadata.uid
        if uid not in self.by_uid or _version_of(new) > _version_of(self.by_uid[uid]):
            self._remove(uid)
            self.by_uid[uid] = self._filed.setdefault(self._key_of(new), {})[uid] = new
            self._touch(self._key_of(new))

    def _remove(self, uid: str) -> None:
        if old := self.by_uid.pop(uid, None):
            key = self._key_of(old)
            del self._filed[key][uid]
            if not self._filed[key]:
                del self._filed[key]
            self._touch(key)

    def _touch(self, key: str) -> None:
        self.changed.add(key)
        self.changes += 1
        self._wake.set()


def _version_of(each: Object) -> int:
    return int(each.metadata.resource_version)
