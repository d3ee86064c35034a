"""Tells a trace's format from its first lines, and says what a wrong file looks like."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from hire.common.errors import InputError, unknown
from hire.sim.traces import alibaba, native
from hire.sim.traces.files import Text, open_texts
from hire.sim.traces.swf import is_swf
from hire.sim.traces.tables import Columns, TableLayout, find_layout

Format = Literal["batch-task", "container-meta", "machine-meta", "swf", "hire", "model"]
FORMATS: tuple[Format, ...] = get_args(Format)

# A pattern has a letter for each cell of a row: n for a number, t for text, - for nothing.
_TABLES: dict[Format, tuple[Columns, str]] = {
    "batch-task": (alibaba.BATCH_TASK, "t[n-]..[t-]nn[n-]{0,2}"),
    "container-meta": (alibaba.CONTAINER_META, "t.nt[t-][n-]{0,3}"),
    "machine-meta": (alibaba.MACHINE_META, "tn..nnt"),
    "hire": (native.TABLE, "(?!)"),
}
_OTHER_TABLES = {
    "n{5}t[n-]{0,2}": "batch_task of Alibaba's 2017 trace",
    "[n-]{5}t[n-]{0,6}": "batch_instance of Alibaba's 2017 trace",
    "ntn{5}[nt]?": "container_event of Alibaba's 2017 trace",
    "nnt[t-]n{3}": "server_event of Alibaba's 2017 trace",
    "ttt.tnn[t-][n-]{0,6}": "batch_instance of Alibaba's 2018 trace",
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
    r"(\s*#.*\n)*\s*[\w-]+:\s": "YAML, but not a workload model",
}
_MODEL = re.compile(r"""(^|[{,]) *["']?(arrivals|classes|jobs[-_]per[-_]hour)["']?\s*:""", re.I | re.M)


def check_format(name: str | None) -> Format | None:
    if name in (None, "auto", "alibaba"):  # which of Alibaba's tables it is, the content tells
        return None
    for known in FORMATS:
        if name == known:
            return known
    raise InputError(unknown("trace format", name, (*FORMATS, "alibaba")))


def tell_format(text: Text, given: Format | None = None) -> Format:
    """`given` settles a doubt, but does not pass off one known kind of file as another."""
    layout = find_layout(text)
    found = _recognised(text, layout)
    if given and found and given != found:
        raise text.error(f"this looks like {found}, not {given}")
    if found:
        return found
    other = _other(text, layout)
    if given and not other:
        return given
    raise text.error(
        f"this looks like {other or _outline(layout)}. HIRE reads batch_task, container_meta and "
        "machine_meta of Alibaba's 2018 trace, SWF, and what `hire workload` writes"
    )


def format_of(path: Path) -> Format | None:
    """A look ahead, which leaves any fault to the real reading. None for a pipe, which is read only once."""
    if path.is_file():
        with suppress(InputError), open_texts(path) as texts:
            return next((_recognised(text, find_layout(text)) for text in texts), None)
    return None


def _recognised(text: Text, layout: TableLayout) -> Format | None:
    if _MODEL.search(text.head):
        return "model"
    if is_swf(text):
        return "swf"
    for name, (columns, _) in _TABLES.items():
        if len(columns.missing_in(layout)) <= (len(columns.names) - len(columns.optional)) // 3:
            return name
    return next((name for name, (_, pattern) in _TABLES.items() if layout.mostly(pattern)), None)


def _other(text: Text, layout: TableLayout) -> str | None:
    tables = (what for pattern, what in _OTHER_TABLES.items() if layout.mostly(pattern))
    texts = (what for pattern, what in _OTHER_TEXTS.items() if re.match(pattern, text.head[:2000]))
    return next(texts, None) or next(tables, None)


def _outline(layout: TableLayout) -> str:
    if not layout.width:
        return "text, or a table of fewer than four columns"
    names = f" ({', '.join(layout.header)[:120]!r})" if layout.header else ""
    return f"some other table, of {layout.width} columns{names}"
