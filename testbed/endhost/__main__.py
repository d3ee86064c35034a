"""The process of one server task."""

from contextlib import suppress

from hire.testbed.endhost.server import main

with suppress(ConnectionError):
    main()
