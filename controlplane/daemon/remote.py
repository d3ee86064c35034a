"""A client of a running controller's API."""

import http.client
import json
import math
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from hire.common.documents import MAX_REQUEST_BYTES, PlacedError, RequestSource, document
from hire.common.errors import HireError, InputError
from hire.common.types import Json
from hire.controlplane.daemon.state_folder import StateFolder

TIMEOUT_S = 360
POLL_S = 0.1


def is_over(status: Json) -> bool:
    """Whether the request with this status will never run again."""
    return status["ended_at"] is not None or status["state"] == "rejected"


class Remote:
    """A client of the controller of a folder. Bad input raises `InputError`, other failures `HireError`."""

    def __init__(self, state: str | Path) -> None:
        self.state = StateFolder(state)

    def submit(self, request: RequestSource, wait: float = 30) -> Json:
        """Takes a request or its file. Returns its status once it has settled, or after `wait` seconds."""
        return self._post_request(request, f"wait={wait}")

    def check(self, request: RequestSource) -> Json:
        """Raises what `submit` would, and changes nothing."""
        return self._post_request(request, "check")

    def cancel(self, name: str) -> None:
        self.call("DELETE", _path("requests", name))

    def request(self, name: str, wait: float = 0) -> Json:
        return self.call("GET", f"{_path('requests', name)}?wait={wait}")

    def wait(self, name: str, timeout: float | None = None) -> Json:
        """Returns its status once it has ended or is rejected. Raises `HireError` after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not is_over(status := self.request(name)):
            if time.monotonic() >= deadline:
                raise HireError(f"request {name} has not ended after {timeout:g} s")
            time.sleep(POLL_S)
        return status

    def logs(self, name: str, follow: bool = False) -> Iterator[Json]:
        """The output of `request` or `request/composite`. With `follow`, until the request ends."""
        cursor = ""
        while True:
            page = self.read_logs(name, cursor)
            yield from page["entries"]
            if page["ended"] or not follow:
                return
            cursor = page["cursor"]
            time.sleep(POLL_S)

    def read_logs(self, name: str, cursor: str = "") -> Json:
        path = _composite_path(name, "logs") if "/" in name else _path("requests", name, "logs")
        return self.call("GET", f"{path}?cursor={cursor}")

    def status(self, wait: float = 0) -> Json:
        """Waits up to `wait` seconds for all requests to settle."""
        return self.call("GET", f"/v1/status?wait={wait}")

    def rounds(self) -> list[Json]:
        return list(self.call("GET", "/v1/rounds")["rounds"])

    def explain(self, name: str) -> Json:
        return self.call("GET", _path("requests", name, "explanation"))

    def dump(self, composite: str) -> Json:
        return self.call("GET", _composite_path(composite, "state"))

    def reset(self, composite: str) -> None:
        self.call("DELETE", _composite_path(composite, "state"))

    def give_up(self, composite: str) -> None:
        """Stops waiting for the silent machines that may hold the composite's data, which is then lost."""
        self.call("POST", _composite_path(composite, "give-up"))

    def entries(self, switch: str) -> Json:
        return self.call("GET", _path("switches", switch, "entries"))

    def drain(self, switch: str, drained: bool = True) -> None:
        self.call("PUT" if drained else "DELETE", _path("switches", switch, "drain"))

    def metrics(self) -> str:
        return self._exchange("GET", "/metrics")[1].decode()

    def call(self, method: str, path: str, body: object = None) -> Json:
        content = None if body is None else json.dumps(body, separators=(",", ":"), default=str).encode()
        code, text = self._exchange(method, path, content)
        reply: Json = json.loads(text)
        if "place" in reply:
            raise PlacedError(tuple(reply["place"]), reply["cause"])
        if code >= 400:
            raise (InputError if code in (400, 404, 409, 413) else HireError)(reply["error"])
        return reply

    def _exchange(self, method: str, path: str, content: bytes | None = None) -> tuple[int, bytes]:
        try:
            with closing(http.client.HTTPConnection("hire")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(TIMEOUT_S)
                connection.sock.connect(str(self.state.socket))
                connection.request(method, path, content, {"Content-Type": "application/json"})
                response = connection.getresponse()
                return response.status, response.read()
        except (FileNotFoundError, ConnectionRefusedError):
            raise HireError(
                f"no controller is running in {self.state.folder}; start one with `hire up`"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            raise HireError(f"the controller in {self.state.folder} did not answer: {error}") from None

    def _post_request(self, request: RequestSource, query: str) -> Json:
        # It loads NumPy, which no other command of a client needs.
        from hire.scheduler.profiles.named import with_profiles_read

        path = f"/v1/requests?{query}&folder={quote(os.fsencode(_working_folder()))}"
        if isinstance(request, Mapping):
            return self.call("POST", path, with_profiles_read(request, Path()))
        with document(Path(request), MAX_REQUEST_BYTES) as data:
            return self.call("POST", path, with_profiles_read(data or {}, Path(request).parent))


def _working_folder() -> str:
    """One that has been deleted matters only to a request with commands, which then says so."""
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        return os.environ.get("PWD", os.devnull)


def _path(*steps: str) -> str:
    return "/".join(["/v1", *(quote(step, safe="", errors="replace") for step in steps)])


def _composite_path(composite: str, last: str) -> str:
    request, slash, name = composite.partition("/")
    if not (request and slash and name):
        raise InputError(f"name a composite as REQUEST/COMPOSITE, not {composite!r}")
    return _path("requests", request, "composites", name, last)
