"""The process of one server task."""

import json
import sys
import traceback
from contextlib import suppress

import hire.common.own_process  # noqa: F401
from hire.hosts.agent import CRASHED
from hire.hosts.server import main

TRACEBACK_CHARACTERS = 4000

agent = sys.stdout.buffer
# When the testbed has gone, there is nobody to tell.
with suppress(ConnectionError):
    try:
        main()
    except Exception:
        agent.write(CRASHED + json.dumps(traceback.format_exc()[-TRACEBACK_CHARACTERS:]).encode() + b"\n")
        agent.flush()
        raise
