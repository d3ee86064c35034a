"""A controller as a process: its journal, its two listeners, and how it ends."""

import asyncio
import json
import logging
import os
import secrets
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from hire.common.errors import HireError
from hire.common.files import private_listener, write_private
from hire.common.processes import stop_event
from hire.controlplane.daemon.assembly import Options, open_controller
from hire.controlplane.daemon.state_folder import StateFolder
from hire.controlplane.http.endpoints import Api, Tokens
from hire.controlplane.network.description import read_network

LOOPBACK = "127.0.0.1"
SHUTDOWN_S = 1.0
FOLDER_CHECK_S = 0.2
THREAD_SWITCH_S = 0.0002
"""How long the event loop waits for the interpreter, after each system call, while a policy is computing."""


def _loopback_listener(port: int) -> socket.socket:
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
    tokens = Tokens(secrets.token_urlsafe(24), secrets.token_urlsafe(24))
    async with AsyncExitStack() as stack:
        tcp = stack.enter_context(_loopback_listener(port))
        options = replace(options, journal=state.journal, bindings=state.bindings, logs=state.logs)
        api = Api(await stack.enter_async_context(open_controller(network, options)), stopping)
        for listener, secret in ((stack.enter_context(private_listener(state.socket)), None), (tcp, tokens)):
            application = api.application(secret, takes_commands=not secret or options.allow_tcp_commands)
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=SHUTDOWN_S)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener).start()
        url = f"http://{LOOPBACK}:{tcp.getsockname()[1]}"
        endpoint = {"pid": os.getpid(), "url": url, "token": tokens.full, "read_token": tokens.read_only}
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
