"""The real programs that benchmarks/sensitivity.py measures. Each works in the current folder."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hire.profiler.running import Command, Metric

ROWS = 120_000
NGINX = """daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; keepalive_requests 1000000; root .;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp;
  scgi_temp_path tmp;
  server { listen 127.0.0.1:8080; }
}
"""
WITH_NGINX = "nginx -p . -c nginx.conf -e stderr & until curl -sI 127.0.0.1:8080/page; do :; done >/dev/null;"
WITH_REDIS = (
    "redis-server --bind 127.0.0.1 --save '' >/dev/null & until redis-cli ping; do :; done >/dev/null;"
)


class Subject(NamedTuple):
    about: str
    program: Command
    latency_critical: bool = False


def _shell(line: str, latency: str | None = None) -> Command:
    return Command(("sh", "-c", line), Metric(latency, higher_is_better=False) if latency else None)


SUBJECTS = {
    "redis": Subject(
        "Redis and redis-benchmark: the mean latency of SET from 16 connections",
        _shell(
            f"{WITH_REDIS} redis-benchmark -t set -c 16 -n 18000 -r 100000 -d 256 --csv", r'"SET",".*?",(.*)'
        ),
        latency_critical=True,
    ),
    "nginx": Subject(
        "nginx and ab: the mean latency of a 4 kB page from 8 connections",
        _shell(f"{WITH_NGINX} ab -q -k -c 8 -n 15000 http://127.0.0.1:8080/page", r"request:(.*)\(mean\)"),
        latency_critical=True,
    ),
    "gzip": Subject("gzip -9 of 5 MB of text", Command(("gzip", "-9", "-c", "text"))),
    "xz": Subject("xz -6 of 600 kB of text", _shell("head -c 600000 text | xz -6 -T1")),
    "sqlite": Subject(
        "SQLite: skewed look-ups in a 30 MB table that starts on the disk",
        _shell("dd if=table.db iflag=nocache count=0 status=none; sqlite3 -readonly table.db <lookups.sql"),
    ),
    "dd": Subject(
        "dd: a copy of 64 MB with direct I/O",
        _shell("dd if=blob of=copy.$$ bs=1M iflag=direct oflag=direct status=none && rm copy.$$"),
    ),
    "curl": Subject(
        "curl: 512 MB from nginx",
        _shell(f"{WITH_NGINX} curl -sf 'http://127.0.0.1:8080/download?[1-8]'"),
    ),
}


def make_inputs() -> None:
    if Path("lookups.sql").exists():
        return
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlucmfw", k=draw.randint(2, 9))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    Path("text").write_text(" ".join(draw.choices(words, weights, k=900_000))[:5_000_000])
    Path("page").write_bytes(draw.randbytes(4000))
    for name in ("blob", "download"):
        Path(name).write_bytes(draw.randbytes(64 * 10**6))
    Path("nginx.conf").write_text(NGINX)
    with closing(sqlite3.connect("table.db")) as database, database:
        database.execute("pragma page_size = 16384")
        database.execute("create table item (id integer primary key, body blob)")
        database.executemany(
            "insert into item values (?, ?)", ((n, draw.randbytes(240)) for n in range(ROWS))
        )
    Path("lookups.sql").write_text(
        "with recursive walk(n, x) as (select 0, 1 union all "
        "select n + 1, x * 48271 % 2147483647 from walk where n < 25000) "
        "select sum(length(hex(body))) from walk join item "
        f"on id = cast({ROWS} * pow(x / 2147483647.0, 3) as integer);"
    )
