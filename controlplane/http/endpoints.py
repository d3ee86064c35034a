"""The HTTP API. docs/api.md is its reference."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from hire.common.documents import MAX_DEPTH, MAX_REQUEST_BYTES, PlacedError
from hire.common.errors import HireError, InputError
from hire.common.units import parse_count, parse_duration
from hire.controlplane.http import logs, page_data, reports
from hire.controlplane.http.live_view import LiveView
from hire.controlplane.http.metrics import metrics
from hire.controlplane.lifecycle import maintenance
from hire.controlplane.lifecycle.controller import (
    Controller,
    NameTakenError,
    TooManyRequestsError,
    UnknownNameError,
)
from hire.controlplane.lifecycle.journal import JournalError
from hire.controlplane.view.assets import ASSETS
from hire.controlplane.view.paths import paths
from hire.scheduler.live.explanation import explain
from hire.scheduler.requests.parsing import parse_request

LONGEST_WAIT_S = 300

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_STATUS_CODES = {
    UnknownNameError: 404,
    NameTakenError: 409,
    InputError: 400,
    TooManyRequestsError: 429,
    JournalError: 507,
    HireError: 503,
}


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        return web.json_response({"error": error.text}, status=error.status)
    except HireError as error:
        body = {"error": str(error)}
        place = {"place": error.place, "cause": error.cause} if isinstance(error, PlacedError) else {}
        code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        return web.json_response(body | place, status=code)


def _too_deep(data: object, depth: int = 0) -> bool:
    inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return depth > MAX_DEPTH or any(_too_deep(value, depth + 1) for value in inner)


async def _body(request: web.Request) -> object:
    too_deep = InputError(f"the body is nested more than {MAX_DEPTH} deep")
    try:
        data = json.loads(await request.read())
    except ValueError as error:
        raise InputError(f"the body is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if _too_deep(data):
        raise too_deep
    return data


class Tokens(NamedTuple):
    """The bearer tokens of the loopback address."""

    full: str
    read_only: str
    """For the live page, whose address others may see. It shows no tenant's data or secrets."""
    logs: str
    """Reads what containers have printed as well."""


def _bears(request: web.Request, token: str) -> bool:
    given = request.headers.get("Authorization", "").encode(errors="replace")
    return secrets.compare_digest(given, f"Bearer {token}".encode())


class Api:
    """The HTTP routes of one controller, and their handlers."""

    def __init__(self, controller: Controller, live_view: LiveView, stopping: asyncio.Event) -> None:
        self._live_view = live_view
        self._controller = controller
        self._stopping = stopping

    def application(self, tokens: Tokens | None, takes_commands: bool = False) -> web.Application:
        """With tokens, everything but the page's own files needs one."""
        readers = [self._view, self._timeline, self._status, self._rounds, self._request, self._explain]
        readers.append(self._metrics)

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if tokens and request.path not in ASSETS and not _bears(request, tokens.full):
                reads_logs = _bears(request, tokens.logs)
                if not reads_logs and not _bears(request, tokens.read_only):
                    raise web.HTTPUnauthorized(text="send the token as `Authorization: Bearer TOKEN`")
                if request.match_info.handler not in readers + [self._logs] * reads_logs:
                    raise web.HTTPForbidden(text="this token only watches; use `token` of controller.json")
            return await handler(request)

        app = web.Application(middlewares=[_errors_as_json, guard], client_max_size=MAX_REQUEST_BYTES)
        for path in ASSETS:
            app.router.add_get(path, self._asset)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/v1/status", self._status)
        app.router.add_get("/v1/rounds", self._rounds)
        app.router.add_get("/v1/network", self._network)
        app.router.add_get("/v1/view", self._view)
        app.router.add_get("/v1/timeline", self._timeline)
        app.router.add_post("/v1/requests", partial(self._submit, takes_commands))
        app.router.add_get("/v1/requests/{name}", self._request)
        app.router.add_delete("/v1/requests/{name}", self._cancel)
        app.router.add_get("/v1/requests/{name}/explanation", self._explain)
        app.router.add_get("/v1/requests/{name}/logs", self._logs)
        app.router.add_get("/v1/requests/{name}/composites/{composite}/logs", self._logs)
        app.router.add_get("/v1/requests/{name}/composites/{composite}/state", self._dump)
        app.router.add_delete("/v1/requests/{name}/composites/{composite}/state", self._reset)
        app.router.add_post("/v1/requests/{name}/composites/{composite}/give-up", self._give_up)
        app.router.add_get("/v1/switches/{switch}/entries", self._entries)
        app.router.add_put("/v1/switches/{switch}/drain", self._drain)
        app.router.add_delete("/v1/switches/{switch}/drain", self._drain)
        app.router.add_post("/v1/stop", self._stop)
        return app

    async def _asset(self, request: web.Request) -> web.StreamResponse:
        policy = {"Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'"}
        # A browser runs a module only if it has this type, which a system's own table may lack.
        kind = {"Content-Type": "text/javascript; charset=utf-8"} if request.path.endswith(".js") else {}
        return web.FileResponse(ASSETS[request.path], headers=policy | kind | {"Cache-Control": "no-cache"})

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=await metrics(self._controller), content_type="text/plain", charset="utf-8")

    async def _status(self, request: web.Request) -> web.Response:
        controller = self._controller
        await self._until(_wait_s(request), lambda: controller.settled)
        if "quick" in request.query:
            return web.json_response(reports.status(controller))
        return web.json_response(await reports.measured_status(controller))

    async def _rounds(self, _: web.Request) -> web.Response:
        return web.json_response({"rounds": reports.rounds(self._controller)})

    async def _network(self, _: web.Request) -> web.Response:
        return web.json_response(text=self._controller.network.description.as_text())

    async def _view(self, _: web.Request) -> web.Response:
        return web.json_response(page_data.view(self._controller))

    async def _timeline(self, request: web.Request) -> web.Response:
        after = parse_count(request.query.get("after", 0))
        return web.json_response(self._live_view.since(request.query.get("timeline", ""), after))

    async def _submit(self, takes_commands: bool, request: web.Request) -> web.Response:
        controller = self._controller
        wanted, wait_s = parse_request(await _body(request), controller.context.compstore), _wait_s(request)
        if wanted.commands and not takes_commands:
            raise web.HTTPForbidden(
                text="commands are refused over TCP; use the Unix socket, or `hire up --allow-tcp-commands`"
            )
        wanted = wanted.submitted_in(Path(request.query.get("folder", "")).absolute())
        if "check" in request.query:
            return web.json_response({"name": wanted.name, "new": controller.check(wanted)})
        new = await controller.submit(wanted)
        reconciler = controller.reconciler(wanted.name)
        await self._until(wait_s, lambda: controller.is_settled(wanted.name))
        status = controller.ended(wanted.name) or reports.request_status(controller, reconciler)
        return web.json_response(status, status=201 if new else 200)

    async def _request(self, request: web.Request) -> web.Response:
        controller, name = self._controller, request.match_info["name"]
        wait_s = _wait_s(request)
        if ended := controller.ended(name):
            return web.json_response(ended)
        reconciler = controller.reconciler(name)
        await self._until(wait_s, lambda: controller.is_settled(name))
        return web.json_response(controller.ended(name) or reports.request_status(controller, reconciler))

    async def _logs(self, request: web.Request) -> web.Response:
        names, cursor = request.match_info, request.query.get("cursor")
        return web.json_response(
            await logs.read(self._controller, names["name"], names.get("composite"), cursor)
        )

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._controller.cancel(request.match_info["name"])
        return web.json_response({})

    async def _explain(self, request: web.Request) -> web.Response:
        controller = self._controller
        reconciler = controller.reconciler(request.match_info["name"])
        status = reports.request_status(controller, reconciler)
        explanation = explain(controller.scheduler, reconciler.state, status)
        routes, down = controller.switch_manager.routing.topology, controller.context.outages.switches
        explanation["links"] = paths(reconciler.state, status, routes, down)
        return web.json_response(explanation)

    async def _dump(self, request: web.Request) -> web.Response:
        names = request.match_info
        return web.json_response(await maintenance.dump(self._controller, names["name"], names["composite"]))

    async def _reset(self, request: web.Request) -> web.Response:
        await maintenance.reset(self._controller, request.match_info["name"], request.match_info["composite"])
        return web.json_response({})

    async def _give_up(self, request: web.Request) -> web.Response:
        maintenance.give_up(self._controller, request.match_info["name"], request.match_info["composite"])
        return web.json_response({})

    async def _entries(self, request: web.Request) -> web.Response:
        number = self._controller.switch_named(request.match_info["switch"])
        switch = self._controller.switch_manager.switches[number]
        actual = await switch.read()
        return web.json_response(
            {"desired": reports.listed(switch.desired), "actual": reports.listed(actual)}
        )

    async def _drain(self, request: web.Request) -> web.Response:
        await self._controller.drain(request.match_info["switch"], drained=request.method == "PUT")
        return web.json_response({})

    async def _stop(self, _: web.Request) -> web.Response:
        self._stopping.set()
        return web.json_response({})

    async def _until(self, seconds: float, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._controller.until(condition)


def _wait_s(request: web.Request) -> float:
    return min(parse_duration(request.query.get("wait", 0)) / 1000, LONGEST_WAIT_S)
