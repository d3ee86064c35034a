"""The live page with its modules and a run inside it, as one file that needs no server."""

import base64
import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

from hire.common.errors import InputError
from hire.common.output import writing
from hire.common.types import Json
from hire.controlplane.view.assets import ASSETS

_MARK = '<meta name="generator" content="hire view">'
_LINKS = re.compile(r'<link rel="stylesheet".*?</script>', re.DOTALL)


class Run(NamedTuple):
    """What the page shows in place of a controller."""

    title: str
    cluster: Json
    moments: list[Json]
    note: str = ""
    """What this run cannot show, and why."""
    simulated: bool = False
    """Its times are the trace's, not Unix time, and its requests are jobs."""
    has_machines: bool = True
    """Whether it knows where tasks ran."""
    stories: Json | None = None
    """By simulated job: its `summary` and its `events`, in sentences."""


def check_target(out: Path) -> None:
    """Only a page of `hire view` is ever replaced."""
    if out.is_dir():
        raise InputError(f"{out} is a folder; --out names the HTML file")
    if out.is_file():
        with out.open("rb") as file:
            if (head := file.read(1000)) and _MARK.encode() not in head:
                raise InputError(f"{out} exists and was not written by `hire view`; choose another --out")


def _address(kind: str, text: str) -> str:
    return f"data:text/{kind};charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"


def write(run: Run, out: Path) -> None:
    texts = {path: file.read_text(encoding="utf-8") for path, file in ASSETS.items()}
    # A module at a data: address has no folder, so its imports go through an import map.
    modules = {
        f"page{path}": _address("javascript", text.replace('from "./', 'from "page/'))
        for path, text in texts.items()
        if path.endswith(".js")
    }
    imports = json.dumps({"imports": modules})
    digest = base64.b64encode(hashlib.sha256(imports.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src data:; script-src data: 'sha256-{digest}'"
    data = json.dumps(run._asdict(), separators=(",", ":")).replace("<", "\\u003c")
    head = [
        _MARK,
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        *(
            f'<link rel="stylesheet" href="{_address("css", t)}">'
            for p, t in texts.items()
            if p.endswith(".css")
        ),
        f'<script type="importmap">{imports}</script>',
        f'<script type="application/json" id="run">{data}</script>',
        f'<script type="module" src="{modules["page/page.js"]}"></script>',
    ]
    with writing(out) as file:
        file.write(_LINKS.sub(lambda _: "\n".join(head), texts["/"], count=1))
