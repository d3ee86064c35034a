"""Plain graphs: GraphML and GML, as from the Topology Zoo or NetworkX, and lists of edges."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from hire.common.documents import PlacedError, fold
from hire.common.errors import InputError
from hire.common.units import format_size
from hire.topologies.formats.wiring import WiredHost, WiredLink, WiredSwitch, Wiring, link_speed

MAX_BYTES = 20_000_000
ROLE_KEYS = ("role", "type", "kind")
HOST_ROLES = ("host", "server")
BANDWIDTH_KEYS = ("bandwidth", "bw")
DELAY_KEYS = ("delay", "latency")
ZOO_SPEED = "linkspeedraw"
"""The Topology Zoo's bandwidth, in bits a second."""
HEADER_WORDS = {"source", "target", "src", "dst", "from", "to", "node1", "node2"}

Attributes = Mapping[str, Any]
Graph = tuple[Mapping[Any, Attributes], list[tuple[Any, Any, Attributes]]]
"""Each node's attributes, and the edges."""


def _from_networkx(graph: Any) -> Graph:
    return dict(graph.nodes(data=True)), list(graph.edges(data=True))


def _graphml(content: bytes) -> Graph:
    import networkx

    try:
        return _from_networkx(networkx.read_graphml(io.BytesIO(content)))
    except (networkx.NetworkXError, SyntaxError, ValueError, KeyError) as error:
        raise InputError(f"not valid GraphML: {error}") from None


def _gml(content: bytes) -> Graph:
    """The Topology Zoo repeats labels, and repeats edges without declaring a multigraph."""
    import networkx

    text = re.sub(r"\bmultigraph\s+[01]\b", "", _text(content))
    text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1 ", text, count=1)
    try:
        nodes, edges = _from_networkx(networkx.parse_gml(text.splitlines(), label="id"))
    except (networkx.NetworkXError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"not valid GML: {error}") from None
    return nodes, edges


def _words(line: str) -> list[str]:
    """NetworkX ends a line with a mapping, whose items become `key=value`."""
    return re.findall(r"[^\s,;\"'{}]+", re.sub(r"['\"]\s*:\s*['\"]?", "=", line.partition("#")[0]))


def _end_columns(header: list[str]) -> list[int]:
    """The positions of the columns that name an edge's ends. A header has two."""
    return [i for i, word in enumerate(header) if fold(word) in HEADER_WORDS]


def _graph_of(edges: list[tuple[Any, Any, Attributes]]) -> Graph:
    return {node: {} for edge in edges for node in edge[:2]}, edges


def _edge_list(content: bytes) -> Graph:
    """A line is two names, and then `key=value` words."""
    edges: list[tuple[Any, Any, Attributes]] = []
    for number, words in enumerate(map(_words, _text(content).splitlines()), 1):
        if len(words) == 1:
            raise InputError(f"line {number} should be two names, such as `h1 s1`")
        if words and (edges or _end_columns(words) != [0, 1]):
            pairs = [(i, *word.rpartition("=")) for i, word in enumerate(words[2:], 3)]
            edges.append((words[0], words[1], {key or f"column {i}": value for i, key, _, value in pairs}))
    return _graph_of(edges)


def _edge_table(content: bytes) -> Graph:
    """Under a header, whose commonest separator is the file's."""
    lines = _text(content).strip().splitlines()
    rows = csv.reader(lines, delimiter=max(",;\t", key=lines[0].count), skipinitialspace=True)
    header, edges = next(rows), []
    if len(ends := _end_columns(header)) != 2:
        raise InputError("the header should name two ends, such as source and target")
    for row in rows:
        cells = {i: cell.strip() for i, cell in enumerate(row) if cell.strip()}
        if cells and not cells.keys() >= set(ends):
            raise InputError(f"line {rows.line_num} should have a {header[ends[0]]} and a {header[ends[1]]}")
        if cells:
            a, b = map(cells.pop, ends)
            names = {i: name for i, name in enumerate(header) if name.strip()}
            edges.append((a, b, {names.get(i, f"column {i + 1}"): cell for i, cell in cells.items()}))
    return _graph_of([*edges])


def _text(content: bytes) -> str:
    try:
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        return content.decode("latin-1")


def is_graph_file(path: Path) -> bool:
    """A CSV file is one if its header says so, since it may list servers. A .txt file may be YAML."""
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        with path.open("rb") as file:
            return len(_end_columns(_words(_text(file.read(2000)).lstrip().partition("\n")[0]))) >= 2
    if path.suffix.lower() == ".txt" and path.is_file():
        with path.open("rb") as file:
            return not re.search(r"(?m)^\s*(\{|[\w-]+\s*:)", _text(file.read(2000)))
    return path.suffix.lower() in (".graphml", ".gml", ".edges", ".edgelist")


def read_graph(path: Path) -> Wiring:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"larger than the limit of {format_size(MAX_BYTES)}")
        parse = {".graphml": _graphml, ".gml": _gml, ".csv": _edge_table, ".tsv": _edge_table}.get(
            path.suffix.lower(), _edge_list
        )
        return _wiring(*parse(content))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error.cause if isinstance(error, PlacedError) else error}") from None


def _folded(attributes: Attributes) -> dict[object, Any]:
    return {fold(key): value for key, value in attributes.items()}


def _names(nodes: Mapping[Any, Attributes]) -> dict[Any, str]:
    """Labels, made fit to be names. Nodes that share one gain their ids, and a bare number N becomes sN."""
    labels = {node: str(_folded(given).get("label", node)) for node, given in nodes.items()}
    words = {node: re.sub(r"[^\w.\-]+", "_", label)[:24].strip("_.-") for node, label in labels.items()}
    words = {node: f"s{word}" if not word or word.isdigit() else word for node, word in words.items()}
    uses = Counter(words.values())
    return {node: word if uses[word] == 1 else f"{word}_{i}" for i, (node, word) in enumerate(words.items())}


def _wiring(nodes: Mapping[Any, Attributes], edges: list[tuple[Any, Any, Attributes]]) -> Wiring:
    if not nodes:
        raise InputError("the graph has no nodes")
    names = _names(nodes)
    wiring = Wiring({}, {}, [])
    links: dict[frozenset[str], WiredLink] = {}
    for node, given in nodes.items():
        role = next((fold(value) for key, value in given.items() if fold(key) in ROLE_KEYS), None)
        if role in HOST_ROLES or (role is None and re.fullmatch(r"(?i)(h|host|server)[-_]?\d+", names[node])):
            wiring.hosts[names[node]] = WiredHost()
        else:
            wiring.switches[names[node]] = WiredSwitch()
    for a, b, given in edges:
        ends, stated = (names[a], names[b]), _folded(given)
        zoo = f"{stated[ZOO_SPEED]}bit" if stated.get(ZOO_SPEED) else None
        bandwidth = next((stated[key] for key in BANDWIDTH_KEYS if key in stated), zoo)
        delay = next((stated[key] for key in DELAY_KEYS if key in stated), None)
        try:
            link = WiredLink(ends, speed=link_speed(bandwidth, delay, ()))
        except InputError as error:
            raise InputError(f"the link between {ends[0]} and {ends[1]}: {error}") from None
        if a != b:
            links.setdefault(frozenset(ends), link)
    wiring.links += links.values()
    if not wiring.hosts:
        _add_a_host_each(wiring)
    read = {"label", "id", ZOO_SPEED, *ROLE_KEYS, *BANDWIDTH_KEYS, *DELAY_KEYS}
    attributes = [*nodes.values(), *(edge[2] for edge in edges)]
    wiring.unsupported += dict.fromkeys(key for each in attributes for key in each if fold(key) not in read)
    if len(links) < len(edges):
        wiring.unsupported.append(f"{len(edges) - len(links)} of the edges (repeats and loops)")
    wiring.check(())
    return wiring


def _add_a_host_each(wiring: Wiring) -> None:
    """On port 1 of each switch."""
    free = (f"h{number}" for number in count(1) if f"h{number}" not in wiring.switches)
    added = [WiredLink((next(free), switch)) for switch in wiring.switches]
    wiring.hosts |= {link.ends[0]: WiredHost() for link in added}
    wiring.links[:0] = added
