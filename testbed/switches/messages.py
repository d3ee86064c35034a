"""Reads and writes in the terms of the test's own client: finsy's objects, or anyone's protobuf messages.

finsy is imported here only when the test has imported it.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from hire.testbed.switches.entries import P4RuntimeError
from hire.testbed.switches.worker import Remote


def flatten(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Iterable) and not isinstance(item, str | bytes):
            yield from flatten(item)
        else:
            yield item


def _message_name(item: Any) -> str | None:
    return getattr(getattr(item, "DESCRIPTOR", None), "full_name", None)


def _encoded(switch: Remote, items: Sequence[Any], method: str, *allowed: str) -> tuple[list[Any], Any]:
    """The items as messages, and finsy's schema if one of them needed it."""
    for item in items:
        if _message_name(item) not in allowed and (isinstance(item, str) or not hasattr(item, method)):
            raise TypeError(f"expected one of finsy's entities or a {allowed[0]} message, not {item!r}")
    schema = None if all(map(_message_name, items)) else _schema(switch.call("p4info_message"))
    return [item if _message_name(item) else getattr(item, method)(schema) for item in items], schema


@lru_cache(maxsize=8)
def _schema(p4info: bytes) -> Any:
    """finsy knows a key by its last word, and refuses a table in which two are alike.

    Such keys are renamed here, with underscores for dots, and answer to their full names as well.
    """
    import finsy
    from finsy.proto import p4i

    message, renamed = p4i.P4Info.FromString(p4info), []
    for table in message.tables:
        ends = Counter(field.name.rpartition(".")[2] for field in table.match_fields)
        for field in table.match_fields:
            if "." in field.name and ends[field.name.rpartition(".")[2]] > 1:
                renamed.append((table.preamble.id, field.id, field.name))
                field.name = field.name.replace(".", "_")
    schema = finsy.P4Schema(message)
    for table_id, field_id, name in renamed:
        fields = schema.tables[table_id].match_fields
        fields._add_name(name, fields[field_id])
    return schema


@contextmanager
def _as_finsy_would(operation: str, updates: Sequence[Any] = (), schema: Any = None) -> Iterator[None]:
    """A test that uses finsy catches finsy's error."""
    try:
        yield
    except P4RuntimeError as error:
        if "finsy" not in sys.modules:
            raise
        import finsy
        import grpc
        from finsy.proto import p4r

        code, message, metadata = error.reply
        cause = grpc.aio.AioRpcError(
            grpc.StatusCode[code], grpc.aio.Metadata(), grpc.aio.Metadata(*metadata), message, None
        )
        request = p4r.WriteRequest(updates=updates) if updates else None
        raise finsy.P4ClientError(cause, operation, msg=request, schema=schema) from None


def write(switch: Remote, items: Sequence[Any]) -> None:
    messages, schema = _encoded(switch, items, "encode_update", "p4.v1.Update", "p4.v1.StreamMessageRequest")
    updates = [each for each in messages if _message_name(each) == "p4.v1.Update"]
    requests = [each.SerializeToString() for each in messages if _message_name(each) != "p4.v1.Update"]
    with _as_finsy_would("WriteRequest", updates, schema):
        switch.call("write_messages", [each.SerializeToString() for each in updates], requests)


def read(switch: Remote, items: Sequence[Any]) -> list[Any]:
    """finsy's objects if the test uses finsy, and otherwise messages of the class that it asked with."""
    wanted, schema = _encoded(switch, items, "encode", "p4.v1.Entity")
    with _as_finsy_would("ReadRequest"):
        found = switch.call("read_messages", [each.SerializeToString() for each in wanted]) if wanted else []
    entities = [type(wanted[0]).FromString(each) for each in found]
    if "finsy" not in sys.modules:
        return entities
    from finsy.p4entity import decode_entity

    schema = schema or _schema(switch.call("p4info_message"))
    return [decode_entity(entity, schema) for entity in entities]
