"""The trace formats, how a file's format is told from its first lines, and what a wrong file looks like.

To add a format, write a module that defines a `TraceFormat`, as swf.py does, and list it in `FORMATS`.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hire.common.errors import InputError, unknown
from hire.sim.traces import alibaba, alibaba_gpu, coflow, native, sacct, swf
from hire.sim.traces.base import TraceFormat
from hire.sim.traces.files import Text, open_texts
from hire.sim.traces.tables import TableLayout, find_layout


def _refuse_model(text: Text, *_: object) -> NoReturn:
    raise text.error(
        "this is a workload model, not a trace: draw from it with `hire workload generate`, "
        "or make it the only --trace of `hire sim`"
    )


_MODEL_KEY = re.compile(r"""(^|[{,]) *["']?(arrivals|classes|jobs[-_]per[-_]hour)["']?\s*:""", re.I | re.M)
_MODEL = TraceFormat("model", _refuse_model, lambda text, _: bool(_MODEL_KEY.search(text.head)))

FORMATS = {
    format.name: format
    for format in (
        _MODEL,
        coflow.FORMAT,
        swf.FORMAT,
        *alibaba.FORMATS,
        alibaba_gpu.FORMAT,
        native.FORMAT,
        sacct.FORMAT,
    )
}
"""A file has the first format that recognises it, or else the first whose row pattern it fits."""

# Files that people mistake for a trace. A pattern has a letter a cell: n a number, t text, - nothing.
_OTHER_TABLES = {
    "n{5}t[n-]{0,2}": "batch_task of Alibaba's 2017 trace",
    "[n-]{5}t[n-]{0,6}": "batch_instance of Alibaba's 2017 trace",
    "ntn{5}[nt]?": "container_event of Alibaba's 2017 trace",
    "nnt[t-]n{3}": "server_event of Alibaba's 2017 trace",
    "ttt.tnn[t-][n-]{0,6}": "batch_instance of Alibaba's 2018 trace",
    "tnnnt?": "the node list of Alibaba's 2023 GPU trace, which is for --topology",
    "ttn[n-]{2,8}": "container_usage of Alibaba's 2018 trace",
    "tn[n-]{2,7}": "machine_usage of Alibaba's 2018 trace",
    "ttnt[n-]{2,5}t?": "pai_task_table of Alibaba's 2020 GPU trace",
    "n[n-]nn[n-]ntnn[n-]{0,4}": "task_events of Google's 2011 trace",
    "n{18}": "SWF with its fields separated by marks rather than by spaces",
    "nt[n-]..[t-]nn[n-]{0,2}": "batch_task with a column of row numbers in front, and no header to say so",
}
_OTHER_TEXTS = {
    r"\s*$": "an empty file",
    r"\s*<": "HTML or XML, such as the error page of a failed download",
    r"version https://git-lfs": "a Git LFS pointer, which `git lfs pull` replaces with the file",
    r"\s*[\[{]": "JSON",
    r"(\s*#.*\n)*\s*[\w-]+:\s": "YAML, but not a workload model. A request for `hire sim` has `composites`",
}


def check_format(name: str | None) -> str | None:
    """The format that `--format` names, or None if the content is to tell."""
    if name in (None, "auto", "alibaba"):  # which of Alibaba's tables it is, the content tells
        return None
    if name not in FORMATS:
        raise InputError(unknown("trace format", name, (*FORMATS, "alibaba")))
    return name


def tell_format(text: Text, given: str | None = None) -> TraceFormat:
    """`given` settles a doubt, but does not pass off one known kind of file as another."""
    layout = find_layout(text)
    found = _recognised(text, layout)
    if given and found and given != found:
        raise text.error(f"this looks like {found}, not {given}")
    if found:
        return FORMATS[found]
    other = _other(text, layout)
    if given and not other:
        return FORMATS[given]
    own = (
        f"; a table of your own needs the headings {', '.join(native.TABLE.required)}" if layout.width else ""
    )
    raise text.error(f"this looks like {other or _outline(layout)}. HIRE reads {', '.join(FORMATS)}{own}")


def format_of(path: Path) -> str | None:
    """A file's format, or None if that is unclear: faults are left to the real reading.

    A pipe gives None, since it can be read only once.
    """
    if path.is_file():
        with suppress(InputError), open_texts(path) as texts:
            return next((_recognised(text, find_layout(text)) for text in texts), None)
    return None


def _recognised(text: Text, layout: TableLayout) -> str | None:
    marked = (name for name, format in FORMATS.items() if format.recognises(text, layout))
    fitting = (name for name, each in FORMATS.items() if each.row_pattern and layout.mostly(each.row_pattern))
    return next(marked, None) or next(fitting, None)


def _other(text: Text, layout: TableLayout) -> str | None:
    tables = (what for pattern, what in _OTHER_TABLES.items() if layout.mostly(pattern))
    texts = (what for pattern, what in _OTHER_TEXTS.items() if re.match(pattern, text.head[:2000]))
    return next(texts, None) or next(tables, None)


def _outline(layout: TableLayout) -> str:
    if not layout.width:
        return "text, or a table of fewer than four columns"
    names = f" ({', '.join(layout.header)[:120]!r})" if layout.header else ""
    return f"some other table, of {layout.width} columns{names}"
