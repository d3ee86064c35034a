"""The node list of Alibaba's cluster-trace-gpu-v2023, as the content of a topology file."""

import csv
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hire.common.errors import InputError, InputWarning

COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
RACK_SIZE, SPINES = 32, 4
"""The list names no network, so its servers fill the racks of a leaf-spine in their order."""
_NUMBER = re.compile(r"\d{1,9}(\.0|(\.\d+)?e\+?0?\d)?", re.ASCII | re.IGNORECASE)


def read_node_list(path: Path) -> dict[str, Any]:
    kinds: dict[tuple[int, int, int, str], str] = {}
    servers: dict[str, dict[str, str]] = {}
    for line, (name, *amounts, model) in _rows(path):
        if not name or name in servers:
            raise InputError(f"{path}:{line}: each node needs a name of its own in sn, not {name[:40]!r}")
        for column, cell, least in zip(COLUMNS[1:], amounts, (1, 1, 0), strict=False):
            if not _NUMBER.fullmatch(cell) or float(cell) < least or float(cell) % 1:
                cause = f"{column} should be a whole number from {least}, not {cell[:40]!r}"
                raise InputError(f"{path}:{line}: {cause}")
        cpu, mem, gpus = (int(float(cell)) for cell in amounts)
        if re.fullmatch(r"(grand )?total:?|sum", name, re.IGNORECASE):
            raise InputError(f"{path}:{line}: {name!r} looks like a row of totals, not a node; delete it")
        servers[name] = {"type": kinds.setdefault((cpu, mem, gpus, model), f"type{len(kinds) + 1}")}
    if not servers:
        raise InputError(f"{path}: it lists no nodes")
    leaves = [f"leaf{rack + 1}" for rack in range(-(-len(servers) // RACK_SIZE))]
    spines = [f"spine{spine + 1}" for spine in range(SPINES if len(leaves) > 1 else 0)]
    return {
        "server-types": {
            name: {"cpu": f"{cpu}m", "mem": f"{mem}MiB", "gpu": gpus, "gpu-model": model or None}
            for (cpu, mem, gpus, model), name in kinds.items()
        },
        "servers": servers,
        "switches": spines + leaves,
        "links": [[spine, leaf] for spine in spines for leaf in leaves]
        + [[name, leaves[position // RACK_SIZE]] for position, name in enumerate(servers)],
    }


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each node's line and its cells, in the order of `COLUMNS`. Titles and empty rows are left out."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from None
    header = next((at for at, line in enumerate(lines) if re.search(r"cpu.?milli", line, re.I)), 0)
    separator = max(",;\t|", key="".join(lines[header : header + 1]).count)
    rows = ([cell.strip() for cell in row] for row in csv.reader(lines[header:], delimiter=separator))
    headings = [re.sub(r"\W", "_", heading.lower()) for heading in next(rows, [])]
    if any(headings.count(column) != 1 for column in COLUMNS):
        raise InputError(f"{path}:{header + 1}: a node list needs a header with {', '.join(COLUMNS)}")
    for heading in (heading for heading in headings if heading and heading not in COLUMNS):
        warnings.warn(f"{path}: column {heading[:40]!r} is ignored", InputWarning, stacklevel=1)
    for line, cells in enumerate(rows, header + 2):
        if any(cells[len(headings) :]):
            raise InputError(f"{path}:{line}: this row has more cells than the header")
        if any(cells) and not cells[0].startswith("#"):
            named = dict(zip(headings, cells, strict=False))
            yield line, [named.get(column, "") for column in COLUMNS]
