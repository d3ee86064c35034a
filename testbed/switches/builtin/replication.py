"""Multicast groups and clone sessions over P4Runtime."""

from collections.abc import Iterable, Iterator, Sequence

from finsy.proto import p4r
from grpc import StatusCode

from hire.testbed.switches.builtin.errors import Refusal, already_exists, invalid, target_error, unimplemented
from hire.testbed.switches.builtin.layout import DROP_PORT, ones
from hire.testbed.switches.builtin.schema import DELETE, INSERT, check_update_type, existing
from hire.testbed.switches.builtin.v1model import PortReplica, Replication

MAX_ID = 32_767
# BMv2's default capacity, which groups and sessions share. A group takes one node for each instance in it.
MAX_GROUPS = 4096
MAX_NODES = 4096


class _ReplicaSets:
    """The groups or the sessions: each as it was written, and as the data plane uses it."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self.written: dict[int, list[p4r.Replica]] = {}
        self.replicas: dict[int, Sequence[PortReplica]] = {}

    def check_presence(self, set_id: int, *, expected: bool) -> None:
        if expected:
            existing(self.written, set_id, self._noun)
        elif set_id in self.written:
            raise already_exists(f"{self._noun} {set_id} exists")

    def nodes(self, set_id: int) -> int:
        return _nodes(self.written.get(set_id, ()))

    def put(self, set_id: int, replicas: list[p4r.Replica]) -> None:
        self.written[set_id] = replicas
        self.replicas[set_id] = list(dict.fromkeys(PortReplica(_port(r), r.instance) for r in replicas))

    def delete(self, set_id: int) -> None:
        del self.written[set_id], self.replicas[set_id]

    def select(self, set_id: int) -> Iterable[tuple[int, list[p4r.Replica]]]:
        if set_id == 0:
            return self.written.items()
        return [(set_id, existing(self.written, set_id, self._noun))]


def _nodes(replicas: Iterable[p4r.Replica]) -> int:
    return len({replica.instance for replica in replicas})


def _port(replica: p4r.Replica) -> int:
    return int.from_bytes(replica.port) if replica.HasField("port") else replica.egress_port


def _checked(given: Iterable[p4r.Replica]) -> list[p4r.Replica]:
    replicas: dict[bytes, p4r.Replica] = {}
    for replica in given:
        if len(replica.port) > 4:
            raise unimplemented("a replica's port has at most 4 bytes")
        if not replica.HasField("egress_port") and not 0 < _port(replica) <= ones(31):
            raise invalid("a replica needs a port, which as a byte string must be positive")
        plain = p4r.Replica(instance=replica.instance & ones(16))
        if replica.HasField("port"):
            plain.port = replica.port
        else:
            plain.egress_port = replica.egress_port
        if replicas.setdefault(plain.SerializeToString(), plain) is not plain:
            raise invalid("the same replica is listed twice")
    if any(_port(replica) > DROP_PORT for replica in replicas.values()):
        raise target_error(f"a replica's port cannot exceed {DROP_PORT}")
    return sorted(
        replicas.values(), key=lambda replica: (replica.instance, replica.HasField("port"), _port(replica))
    )


def _check_group_id(group_id: int) -> None:
    if group_id > MAX_ID:
        raise Refusal(StatusCode.OUT_OF_RANGE, f"a multicast group's id cannot exceed {MAX_ID}")


class ReplicationEntities:
    """The packet replication engine's groups and sessions, as P4Runtime reads and writes them."""

    def __init__(self) -> None:
        self._groups = _ReplicaSets("multicast group")
        self._sessions = _ReplicaSets("clone session")
        self._nodes = 0
        self.replication = Replication(self._groups.replicas, self._sessions.replicas)

    def write(self, kind: int, entry: p4r.PacketReplicationEngineEntry) -> None:
        if entry.HasField("multicast_group_entry"):
            group = entry.multicast_group_entry
            _check_group_id(group.multicast_group_id)
            self._write(self._groups, kind, group.multicast_group_id, group.replicas)
        else:
            self._write_session(kind, entry.clone_session_entry)

    def _write_session(self, kind: int, session: p4r.CloneSessionEntry) -> None:
        existed = session.session_id in self._sessions.written
        self._write(self._sessions, kind, session.session_id, session.replicas)
        if kind != DELETE and (session.class_of_service or session.packet_length_bytes & ones(16)):
            if not existed:  # BMv2 undoes such an INSERT, but a MODIFY keeps its new replicas
                self._write(self._sessions, DELETE, session.session_id, ())
            if session.class_of_service:
                raise unimplemented("a clone session's class of service must be 0")
            raise target_error("a clone session cannot truncate")

    def _write(self, sets: _ReplicaSets, kind: int, set_id: int, given: Iterable[p4r.Replica]) -> None:
        if not 0 < set_id <= MAX_ID:
            raise invalid(f"a multicast group or clone session needs an id from 1 to {MAX_ID}")
        check_update_type(kind)
        sets.check_presence(set_id, expected=kind != INSERT)
        replicas = [] if kind == DELETE else _checked(given)
        nodes = self._nodes - sets.nodes(set_id) + _nodes(replicas)
        in_use = len(self._groups.written) + len(self._sessions.written)
        if nodes > MAX_NODES or (kind == INSERT and in_use >= MAX_GROUPS):
            raise target_error("the replication engine is full")
        self._nodes = nodes
        if kind == DELETE:
            sets.delete(set_id)
        else:
            sets.put(set_id, replicas)

    def read(self, wanted: p4r.PacketReplicationEngineEntry) -> Iterator[p4r.PacketReplicationEngineEntry]:
        if wanted.HasField("multicast_group_entry"):
            _check_group_id(wanted.multicast_group_entry.multicast_group_id)
            for group_id, replicas in self._groups.select(wanted.multicast_group_entry.multicast_group_id):
                group = p4r.MulticastGroupEntry(multicast_group_id=group_id, replicas=replicas)
                yield p4r.PacketReplicationEngineEntry(multicast_group_entry=group)
        elif wanted.HasField("clone_session_entry"):
            for session_id, replicas in self._sessions.select(wanted.clone_session_entry.session_id):
                session = p4r.CloneSessionEntry(session_id=session_id, replicas=replicas)
                yield p4r.PacketReplicationEngineEntry(clone_session_entry=session)
        else:
            raise invalid("the entry is neither a multicast group nor a clone session")
