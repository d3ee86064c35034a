import json

import pytest

from hire.common import units
from hire.common.documents import document
from hire.common.errors import InputError

DATA = {"name": "no", "list": ["010", "é"]}


def read(tmp_path, content, name="file.yaml"):
    (tmp_path / name).write_bytes(content)
    with document(tmp_path / name) as data:
        return data


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("name: no\nlist: [010, é]\n".encode(), "a.yaml"),
        ("\ufeff\r\nname: no  \r\n\r\nlist:\r\n- 010\r\n- é\r\n".encode(), "a.yaml"),
        ("name: no\nlist: [010, é]\n".encode("utf-16"), "a.yaml"),
        (json.dumps(DATA, indent="\t").encode(), "a.json"),
    ],
    ids=["clean", "bom-crlf", "utf-16", "json-tabs"],
)
def test_however_it_was_saved_it_reads_the_same(tmp_path, content, name):
    assert read(tmp_path, content, name) == DATA


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"a: 1\na: 2", ":2: a: this key is given twice"),
        (b"a: [1\nb: 2", ":2: not valid YAML"),
        (b"name: caf\xe9", "not a UTF-8"),
        (b"[" * 5000, "nested more than"),
        (b"a: &a [*a]", "nested more than"),
        (
            b"x0: &x0 [1]\n"
            + b"".join(b"x%d: &x%d [%s]\n" % (i + 1, i + 1, b"*x%d," % i * 9) for i in range(9)),
            "values",
        ),
        (b"#" * 3_000_000, "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_size, "6MB", 6_000_000),
        (units.parse_size, "1.5 kib", 1536),
        (units.parse_cores, 0.5, 500),
        (units.parse_percent, "2.5 %", 250),
        (units.parse_duration, "10m", 600_000),
        (units.parse_duration, 90, 90_000),
        (units.parse_rate, "50MQPS", 50_000_000),
        (units.parse_count, "4.0", 4),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (units.parse_size, "-6MB", "negative"),
        (units.parse_size, "4", "with a unit"),
        (units.parse_size, "1e30GB", "too large"),
        (units.parse_percent, "0.4", "write 40% or 0.4%"),
        (units.parse_percent, "140%", "more than 100%"),
        (units.parse_count, "1,5", "whole number"),
        (units.parse_count, True, "whole number"),
    ],
)
def test_doubtful_quantities_are_refused(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
