"""The process of one server task."""

from contextlib import suppress

from hire.hosts.server import main

with suppress(ConnectionError):
    main()
