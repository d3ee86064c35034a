"""Random P4Runtime updates and reads for any P4Info. Most are valid; the rest are wrong in one way."""

from collections import defaultdict

from finsy.proto import p4i, p4r
from p4_bench import DELETE, INSERT, MODIFY

from hire.p4src.tables import to_bytes

Kind = p4i.MatchField


def number(rng, width):
    """Mostly from a handful of values, so that keys repeat and packets match them."""
    top = (1 << width) - 1
    return rng.choice([0, 1, 2, 3, 0, 1, 2, 3, top, top - 1, 1 << width - 1, rng.getrandbits(width)]) & top


class Fuzzer:
    def __init__(self, p4info, rng, ports=(1, 2, 3, 4), rates=True):
        self.p4info, self.rng, self.ports = p4info, rng, ports
        self.actions = {action.preamble.id: action for action in p4info.actions}
        self.keys = defaultdict(list)  # by table id: keys that were used before
        self.makers = [self.replication]
        for present, makers in [
            (p4info.tables, [self.table_entry] * 8),
            (p4info.counters, [self.counter]),
            (p4info.direct_counters, [self.direct_counter]),
            (rates and p4info.meters, [self.meter]),
            (rates and p4info.direct_meters, [self.direct_meter]),
            (p4info.action_profiles, [self.member, self.group]),
            (p4info.digests, [self.digest]),
        ]:
            self.makers += makers if present else []
        self.rates = rates
        self.one_shot = False

    def rarely(self, chance=0.025):
        return self.rng.random() < chance

    def update(self):
        if self.rarely(0.01):
            return p4r.Update(type=MODIFY, entity=self.unserved())
        entity = self.rng.choice(self.makers)()
        cell = entity.WhichOneof("entity").endswith(("counter_entry", "meter_entry"))
        if self.rarely():
            kind = self.rng.choice([p4r.Update.UNSPECIFIED, INSERT, DELETE])
        elif cell or entity.table_entry.is_default_action:
            kind = MODIFY
        else:
            kind = self.rng.choice([INSERT, INSERT, INSERT, MODIFY, DELETE])
        action = entity.table_entry.action
        if kind == MODIFY and action.HasField("action_profile_group_id"):
            # BMv2 loses count of a group's users when it refuses a change to an empty group.
            action.action_profile_member_id = action.action_profile_group_id
        return p4r.Update(type=kind, entity=entity)

    def read(self):
        """An entity to read: a written one, with some of its parts left out as wildcards."""
        if self.rarely():
            return self.unserved()
        entity = self.rng.choice(self.makers)()
        message = getattr(entity, entity.WhichOneof("entity"))
        if entity.HasField("packet_replication_engine_entry"):
            message = getattr(message, message.WhichOneof("type"))
        if "table_entry" in message.DESCRIPTOR.fields_by_name:
            message = message.table_entry
        for field, _ in message.ListFields():
            if field.name != "time_since_last_hit" and self.rarely(0.15 if field.number == 1 else 0.4):
                message.ClearField(field.name)
        if entity.HasField("table_entry") and self.rarely(0.5):
            message.counter_data.SetInParent()
            message.meter_config.SetInParent()
        if entity.HasField("table_entry"):
            message.ClearField("time_since_last_hit")
            if not message.table_id:
                message.ClearField("match")  # a key without a table aborts BMv2
        return entity

    def everything(self):
        """Reads that together cover all that the switch holds."""
        wanted = [
            {"table_entry": {"counter_data": {}, "meter_config": {}}},
            {"counter_entry": {}},
            {"meter_entry": {}},
        ]
        wanted += [{"table_entry": {"is_default_action": True}}]
        wanted += [{"action_profile_member": {}}, {"action_profile_group": {}}]
        wanted += [
            {"packet_replication_engine_entry": {k: {}}}
            for k in ("multicast_group_entry", "clone_session_entry")
        ]
        return [p4r.Entity(**fields) for fields in wanted]

    def unserved(self):
        name = self.rng.choice([None, "register_entry", "value_set_entry", "extern_entry"])
        return p4r.Entity(**{name: {}} if name else {})

    def pick(self, infos):
        info = self.rng.choice(infos)
        return info, info.preamble.id + 1 if self.rarely(0.01) else info.preamble.id

    def bytestring(self, value, width):
        if self.rarely(0.01):
            return to_bytes(value | 1 << width)
        return bytes(self.rng.choice([1, 3]) if self.rarely(0.1) else 0) + to_bytes(value)

    def field_match(self, field):
        rng, width = self.rng, field.bitwidth
        value = number(rng, width)
        kind = rng.choice([Kind.EXACT, Kind.LPM]) if self.rarely(0.01) else field.match_type
        match = p4r.FieldMatch(field_id=field.id + 7 * self.rarely(0.01))
        if kind == Kind.EXACT:
            match.exact.value = self.bytestring(value, width)
        elif kind == Kind.OPTIONAL:
            match.optional.value = self.bytestring(value, width)
        elif kind == Kind.LPM:
            length = rng.choice([width, width - 1, width - 2, 1, rng.randint(-1, width + 1)])
            if 0 <= length <= width and not self.rarely():
                value &= -1 << width - length + self.rng.choice([0, -width % 8])
            match.lpm.value, match.lpm.prefix_len = self.bytestring(value, width), length
        elif kind == Kind.TERNARY:
            mask = number(rng, width)
            match.ternary.value = self.bytestring(value if self.rarely() else value & mask, width)
            match.ternary.mask = self.bytestring(mask, width)
        else:
            low, high = sorted([value, number(rng, width)], reverse=self.rarely())
            match.range.low, match.range.high = self.bytestring(low, width), self.bytestring(high, width)
        return match

    def key(self, tables, reuse=0.45):
        table, table_id = self.pick(tables)
        entry = p4r.TableEntry(table_id=table_id)
        if self.rarely(0.06 if table.match_fields else 0.8):
            entry.is_default_action = True
            entry.priority = int(self.rarely())
        elif self.keys[table_id] and self.rarely(reuse):
            entry.CopyFrom(self.rng.choice(self.keys[table_id]))
        else:
            for field in table.match_fields:
                if not self.rarely(0.02 if field.match_type == Kind.EXACT else 0.3):
                    entry.match.append(self.field_match(field))
            ranked = any(field.match_type not in (Kind.EXACT, Kind.LPM) for field in table.match_fields)
            if ranked != self.rarely():
                entry.priority = self.rng.randint(1, 12)
            self.keys[table_id].append(p4r.TableEntry.FromString(entry.SerializeToString()))
        return table, entry

    def action(self, table):
        usual = [ref.id for ref in table.action_refs if ref.scope != ref.DEFAULT_ONLY or self.rarely(0.1)]
        action_id = self.rng.choice(usual if usual and not self.rarely() else list(self.actions))
        action = p4r.Action(action_id=action_id + self.rarely(0.01))
        for parameter in self.actions[action_id].params:
            width = parameter.bitwidth
            value = self.rng.choice(self.ports) if parameter.name == "port" else self.rng.getrandbits(width)
            if not self.rarely(0.01):
                action.params.add(
                    param_id=parameter.id + 5 * self.rarely(0.01), value=self.bytestring(value, width)
                )
        return action

    def table_action(self, table):
        if bool(table.implementation_id) == self.rarely():
            return p4r.TableAction(action=self.action(table))
        if self.one_shot:
            count = self.rng.choice([0, 1, 2, 2, 3, 3])
            items = [{"action": self.action(table), "weight": self.weight()} for _ in range(count)]
            return p4r.TableAction(action_profile_action_set={"action_profile_actions": items})
        field = self.rng.choice(["action_profile_member_id", "action_profile_group_id"])
        return p4r.TableAction(**{field: self.rng.randint(1, 5)})

    def table_entry(self):
        table, entry = self.key([t for t in self.p4info.tables if not t.is_const_table or self.rarely(0.2)])
        if not self.rarely(0.2 if entry.is_default_action else 0.02):
            entry.action.CopyFrom(self.table_action(table))
        if self.rarely(0.2):
            entry.metadata, entry.controller_metadata = self.rng.randbytes(3), self.rng.randrange(9)
        if self.rarely(0.15 if table.direct_resource_ids else 0.02):
            entry.counter_data.CopyFrom(self.counter_data())
        if self.rates and self.rarely(0.15 if table.direct_resource_ids else 0.02):
            entry.meter_config.CopyFrom(self.meter_config())
        if self.rarely(0.4 if table.idle_timeout_behavior else 0.02):
            entry.idle_timeout_ns = self.rng.choice([-1, 10**12, 2 * 10**12])
        if self.rarely(0.01):
            entry.time_since_last_hit.SetInParent()
        return p4r.Entity(table_entry=entry)

    def counter_data(self):
        return p4r.CounterData(packet_count=self.rng.randrange(50), byte_count=self.rng.randrange(5000))

    def meter_config(self):
        if self.rarely(0.1):
            return p4r.MeterConfig(cir=-1, cburst=-1, pir=-1, pburst=-1)
        # BMv2 refuses rates that are the wrong way round, but half applies them.
        cir, pir = sorted(self.rng.randrange(1, 10**4) for _ in range(2))
        cburst = self.rng.choice([-2, 1 << 33]) if self.rarely(0.1) else self.rng.randrange(100)
        return p4r.MeterConfig(cir=cir, cburst=cburst, pir=pir, pburst=self.rng.randrange(100))

    def index(self, info):
        return None if self.rarely() else p4r.Index(index=self.rng.randint(-1, info.size))

    def counter(self):
        info, p4_id = self.pick(self.p4info.counters)
        return p4r.Entity(
            counter_entry={"counter_id": p4_id, "index": self.index(info), "data": self.counter_data()}
        )

    def meter(self):
        info, p4_id = self.pick(self.p4info.meters)
        config = None if self.rarely(0.2) else self.meter_config()
        return p4r.Entity(meter_entry={"meter_id": p4_id, "index": self.index(info), "config": config})

    def owner(self, resources):
        owners = [t for t in self.p4info.tables if any(r.direct_table_id == t.preamble.id for r in resources)]
        return self.key(self.p4info.tables if self.rarely(0.1) else owners, reuse=0.9)[1]

    def direct_counter(self):
        key = self.owner(self.p4info.direct_counters)
        return p4r.Entity(direct_counter_entry={"table_entry": key, "data": self.counter_data()})

    def direct_meter(self):
        key = self.owner(self.p4info.direct_meters)
        config = None if self.rarely(0.2) else self.meter_config()
        return p4r.Entity(direct_meter_entry={"table_entry": key, "config": config})

    def weight(self):
        return self.rng.choice([0, 9]) if self.rarely() else self.rng.randint(1, 3)

    def member(self):
        if self.one_shot and not self.rarely(0.2):
            return self.table_entry()
        info, p4_id = self.pick(self.p4info.action_profiles)
        table = next(table for table in self.p4info.tables if table.preamble.id in info.table_ids)
        member = {
            "action_profile_id": p4_id,
            "member_id": self.rng.randint(1, 5),
            "action": self.action(table),
        }
        return p4r.Entity(action_profile_member=member)

    def group(self):
        if self.one_shot and not self.rarely(0.2):
            return self.table_entry()
        _, p4_id = self.pick(self.p4info.action_profiles)
        group = p4r.ActionProfileGroup(action_profile_id=p4_id, group_id=self.rng.randint(1, 5))
        group.max_size = self.rng.choice([-1, 4, 99]) if self.rarely(0.15) else 0
        for _ in range(self.rng.randint(1, 3)):
            group.members.add(member_id=self.rng.randint(1, 5), weight=self.weight())
        return p4r.Entity(action_profile_group=group)

    def replication(self):
        rng = self.rng
        set_id = rng.choice([0, 32767, 32768]) if self.rarely(0.1) else rng.randint(1, 4)
        replicas = []
        as_bytes = self.rarely(0.3)  # BMv2 loses replicas when a group mixes the two forms of port
        for _ in range(rng.randrange(4)):
            port = rng.choice(self.ports)
            replica = {"port": to_bytes(port)} if as_bytes else {"egress_port": port}
            replicas.append({"instance": rng.randrange(3)} | ({} if self.rarely() else replica))
        if self.rarely(0.5):
            entry = {"multicast_group_entry": {"multicast_group_id": set_id, "replicas": replicas}}
        else:
            session = {"session_id": set_id, "replicas": replicas}
            session |= {"class_of_service": int(self.rarely()), "packet_length_bytes": 64 * self.rarely()}
            entry = {"clone_session_entry": session}
        return p4r.Entity(packet_replication_engine_entry=entry)

    def digest(self):
        _, p4_id = self.pick(self.p4info.digests)
        config = {"ack_timeout_ns": self.rng.randint(1, 3) * 10**12}  # a tiny one can crash BMv2
        return p4r.Entity(digest_entry={"digest_id": p4_id, "config": config})
