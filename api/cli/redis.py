"""`hire redis`: a gateway for Redis's clients."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options
from hire.common.errors import InputError


def redis(
    composite: Annotated[str, typer.Argument(metavar="REQUEST/COMPOSITE")],
    host: Annotated[
        str | None, options.flag("HOST", "Whose links its packets take. Default: the first.", "--host")
    ] = None,
    socket: Annotated[
        Path | None, options.flag("PATH", "Listen on a Unix socket that only you can open.", "--socket")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Or on this loopback port. 0 takes a free one."),
    ] = None,
    state: options.StateFolder = options.DEFAULT_STATE,
) -> None:
    """Serve a cache, coordinator or replicator to Redis's clients, until Ctrl-C or the cluster's end."""
    from hire.cluster import connect
    from hire.services.redis.backend import Backend
    from hire.services.redis.gateway import LOOPBACK, loopback_listener, serve, unix_listener

    if (socket is None) == (port is None):
        raise InputError("give either --socket PATH or --port N")
    testbed = connect(state).testbed
    with (
        closing(Backend(testbed.site(host), composite)) as backend,
        unix_listener(socket) if socket else loopback_listener(port or 0) as listener,
        suppress(KeyboardInterrupt),
    ):
        place = socket or f"{LOOPBACK}:{listener.getsockname()[1]}"
        print(f"Serving {backend.name} on {place}", flush=True)
        serve(listener, backend, lambda: testbed.running)
        print("The cluster has ended.")
