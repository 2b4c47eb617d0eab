"""A daemon for a test: on a thread of this process, or as `npu serve` in a process of its own."""

import asyncio
import http.client
import json
import os
import threading
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from unittest.mock import patch
from urllib.parse import urlsplit

from npucli import open_server
from npucli.daemon import service
from npucli.server import open_file
from tests.support import Npu


class Daemon(Npu):
    """`npu --server` on a daemon, whose state file is `state`."""

    def __init__(self, state, url, process=None, token=None):
        super().__init__(state, "--server", url)
        self.url, self.process, self.token = url, process, token

    def __call__(self, *arguments, **options):
        with self._holding_token():
            return super().__call__(*arguments, **options)

    def spawn(self, *arguments, **options):
        with self._holding_token():
            return super().spawn(*arguments, **options)

    def _holding_token(self):
        return patch.dict(os.environ, NPU_TOKEN=self.token) if self.token else nullcontext()

    def server(self, token=None):
        return open_server(server=self.url, token=token or self.token)

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)

    def http(self, route, body=None, *, method=None, token=None, **headers):
        """A plain request: its status, and its JSON or text. Bytes are sent as they are."""
        sent = {"Content-Type": "application/json"}
        sent |= {"Authorization": f"Bearer {token}"} if token else {}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = self.connect()
        try:
            connection.request(method or ("GET" if body is None else "POST"), route, data, sent)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = response.getheader("Content-Type", "").startswith("application/json")
        return response.status, json.loads(text) if is_json else text


@contextmanager
def on_thread(state):
    ready = Future()

    async def serve():
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def announce(listening):
            ready.set_result((listening.url, lambda: loop.call_soon_threadsafe(stop.set)))

        try:
            settings = service.Settings(host="127.0.0.1", port=0)
            await service.run(open_file(state), settings, announce, stop)
        except Exception as error:
            ready.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    url, stop = ready.result(timeout=60)
    try:
        yield Daemon(state, url)
    finally:
        stop()
        thread.join()


@contextmanager
def as_process(state, *options, port=0):
    with Npu(state).spawn(f"serve --json --port {port}", *options) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            yield Daemon(state, json.loads(line)["url"], process)
        finally:
            process.terminate()
            complaints = process.communicate(timeout=30)[1]
    assert complaints == ""
