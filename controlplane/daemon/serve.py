"""A controller as a process: its journal, its two listeners, and how it ends."""

import asyncio
import json
import logging
import os
import re
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from aiohttp import web

from hire.common.errors import HireError
from hire.common.files import private_listener, write_private
from hire.common.processes import stop_event
from hire.controlplane.daemon.assembly import Options, append_to, open_controller
from hire.controlplane.daemon.state_folder import StateFolder
from hire.controlplane.http.endpoints import Api, Tokens
from hire.controlplane.http.live_view import LiveView
from hire.controlplane.network.description import read_network

LOOPBACK = "127.0.0.1"
SHUTDOWN_S = 1.0
FOLDER_CHECK_S = 0.2
THREAD_SWITCH_S = 0.0002
"""How long the event loop waits for the interpreter, after each system call, while a policy is computing."""


def _earlier_page(state: StateFolder) -> tuple[int, str, str]:
    """The port and the two watching tokens of the folder's last controller, or else new ones."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        page = json.loads(state.page.read_bytes())
        tokens = page["read_token"], page["logs_token"]
        if all(re.fullmatch(r"[\w-]{32}", token, re.ASCII) for token in tokens):
            return int(page["port"]) % 2**16, *tokens
    return 0, _token(), _token()


def _token() -> str:
    return secrets.token_urlsafe(24)


def _loopback_listener(port: int, earlier: int) -> socket.socket:
    """With no `port`, it takes the `earlier` one if that is free."""
    if not port:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, earlier))
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise HireError(f"cannot listen on {LOOPBACK}:{port}: {os.strerror(error.errno or 0)}") from None


async def serve(
    description: Path,
    state: StateFolder,
    options: Options,
    port: int,
    exit_with_parent: bool,
    ready: Callable[[], None],
) -> None:
    """Runs until it is told to stop. The caller must hold the state folder's lock."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    network = read_network(description, options.compstore)
    stopping = stop_event(exit_with_parent)
    sys.setswitchinterval(THREAD_SWITCH_S)
    earlier_port, *watching = _earlier_page(state)
    tokens = Tokens(_token(), *watching)
    async with AsyncExitStack() as stack:
        tcp = stack.enter_context(_loopback_listener(port, earlier_port))
        options = replace(options, journal=state.journal, bindings=state.bindings, logs=state.logs)
        controller = await stack.enter_async_context(open_controller(network, options))
        live_view = LiveView(controller, partial(append_to, options.record) if options.record else None)
        stack.callback(live_view.look)
        stack.callback(asyncio.create_task(live_view.run()).cancel)
        api = Api(controller, live_view, stopping)
        for listener, secret in ((stack.enter_context(private_listener(state.socket)), None), (tcp, tokens)):
            application = api.application(secret, takes_commands=not secret or options.allow_tcp_commands)
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=SHUTDOWN_S)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener).start()
        port, page = tcp.getsockname()[1], {"read_token": tokens.read_only, "logs_token": tokens.logs}
        write_private(state.page, json.dumps(page | {"port": port}))
        url = f"http://{LOOPBACK}:{port}"
        endpoint = {"pid": os.getpid(), "url": url, "token": tokens.full, **page}
        write_private(state.endpoint, json.dumps(endpoint | {"page": f"{url}/#token={tokens.read_only}"}))
        ready()
        while not stopping.is_set():
            if not state.is_in_place:
                # Nobody could find it to stop it, and it could publish no binding there.
                logging.getLogger(__name__).warning(
                    "%s was moved or deleted, so its controller ends", state.folder
                )
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), FOLDER_CHECK_S)
