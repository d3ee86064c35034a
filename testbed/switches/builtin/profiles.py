"""Action profiles and selectors, programmed either by members and groups or by one-shot action sets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from finsy.proto import p4i, p4r
from grpc import StatusCode

from hire.testbed.switches.builtin.errors import Refusal, already_exists, invalid, target_error, unimplemented
from hire.testbed.switches.builtin.schema import (
    DELETE,
    INSERT,
    ActionCodec,
    check_update_type,
    existing,
    find,
)
from hire.testbed.switches.builtin.tables import NO_CALL, Call, CompiledAction, Handles

# The most that the weights in a group can add up to, where the program states no limit.
MAX_GROUP_WEIGHT = 65_536


@dataclass(eq=False)
class Member:
    member_id: int
    call: Call
    handles: list[int]  # BMv2 keeps a copy for each unit of the member's greatest weight
    entries: int = 0  # how many table entries use it
    weights: dict[int, int] = field(default_factory=dict)  # by group id

    def select(self, flow_hash: int) -> Call:
        return self.call


@dataclass(eq=False)
class ActionGroup:
    message: p4r.ActionProfileGroup
    choices: list[Member] = field(default_factory=list)
    entries: int = 0

    def select(self, flow_hash: int) -> Call:
        return self.choices[flow_hash % len(self.choices)].call if self.choices else NO_CALL


@dataclass(eq=False)
class ActionSet:
    message: p4r.ActionProfileActionSet
    choices: list[Call]
    handles: list[int]

    def select(self, flow_hash: int) -> Call:
        return self.choices[flow_hash % len(self.choices)]


class ActionProfile:
    """One action profile's members, groups and action sets."""

    def __init__(self, info: p4i.ActionProfile, codec: ActionCodec, actions: Mapping[int, int]) -> None:
        self._info = info
        self._codec = codec
        self._actions = actions
        self._members: dict[int, Member] = {}
        self._groups: dict[int, ActionGroup] = {}
        self._action_sets = 0
        self._handles = Handles()

    @property
    def is_one_shot(self) -> bool:
        return self._action_sets > 0

    def _use_members(self) -> None:
        if self.is_one_shot:
            raise invalid("this action profile is being programmed with one-shot action sets")

    def _check_weights(self, weights: list[int], limit: int) -> None:
        if any(weight <= 0 for weight in weights):
            raise invalid("a weight must be positive")
        limit = min(limit or self._info.max_group_size or MAX_GROUP_WEIGHT, MAX_GROUP_WEIGHT)
        if sum(weights) > limit:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"the weights add up to more than {limit}")

    def check_usable(self, action: CompiledAction) -> None:
        if not isinstance(action, Member) and not self._info.with_selector:
            raise target_error("without a selector, an entry can point only at a member")
        if isinstance(action, ActionGroup) and not action.choices:
            raise target_error("an entry cannot point at an empty group")

    def write_member(self, kind: int, message: p4r.ActionProfileMember) -> None:
        self._use_members()
        check_update_type(kind)
        if kind == DELETE:
            member = self._member(message.member_id)
            if member.entries or member.weights:
                raise target_error(f"member {member.member_id} is still in use")
            self._handles.release(self._members.pop(member.member_id).handles[0])
            return
        call = self._codec.decode(message.action, self._actions)
        if kind != INSERT:
            self._member(message.member_id).call = call
        elif message.member_id in self._members:
            raise already_exists(f"member {message.member_id} exists")
        else:
            self._members[message.member_id] = Member(message.member_id, call, [self._handles.take()])

    def _member(self, member_id: int) -> Member:
        return existing(self._members, member_id, "member")

    def write_group(self, kind: int, message: p4r.ActionProfileGroup) -> None:
        self._use_members()
        check_update_type(kind)
        if kind == INSERT:
            self._add_group(message)  # as on BMv2, the group stays, empty, if its members are then refused
        group = existing(self._groups, message.group_id, "group")
        if kind == DELETE:
            if group.entries:
                raise target_error(f"group {message.group_id} is still in use")
            self._set_members(group, [])
            del self._groups[message.group_id]
            return
        if message.max_size not in (0, group.message.max_size):
            raise invalid("a group's max_size cannot change")
        self._check_members(message, group.message.max_size)
        self._set_members(group, sorted(message.members, key=lambda member: member.member_id))

    def _add_group(self, message: p4r.ActionProfileGroup) -> None:
        if message.max_size < 0 or 0 < self._info.max_group_size < message.max_size:
            raise invalid("max_size must be from 0 to the action profile's max_group_size")
        if message.group_id in self._groups:
            raise already_exists(f"group {message.group_id} exists")
        empty = p4r.ActionProfileGroup(action_profile_id=message.action_profile_id, group_id=message.group_id)
        empty.max_size = message.max_size
        self._groups[message.group_id] = ActionGroup(empty)

    def _check_members(self, message: p4r.ActionProfileGroup, max_size: int) -> None:
        self._check_weights([member.weight for member in message.members], max_size)
        seen = set()
        for member in message.members:
            if self._member(member.member_id) in seen:
                raise invalid(f"member {member.member_id} is in the group twice; give it a weight")
            seen.add(self._members[member.member_id])

    def _set_members(self, group: ActionGroup, listed: list[p4r.ActionProfileGroup.Member]) -> None:
        group_id, former = group.message.group_id, set(group.choices)
        for member in former:
            del member.weights[group_id]
        copies = []
        for item in listed:
            member = self._members[item.member_id]
            member.weights[group_id] = item.weight
            member.handles += [self._handles.take() for _ in range(len(member.handles), item.weight)]
            copies += [(handle, member) for handle in member.handles[: item.weight]]
        group.choices = [member for _, member in sorted(copies)]
        for member in former:
            while len(member.handles) > max(member.weights.values(), default=1):
                self._handles.release(member.handles.pop())
        del group.message.members[:]
        group.message.members.extend(listed)

    def read_members(self, wanted: p4r.ActionProfileMember) -> Iterator[p4r.ActionProfileMember]:
        """A wildcard read on BMv2 lists a member once for each copy of it."""
        self._use_members()
        for member_id, member in self._members.items():
            if wanted.member_id in (0, member_id):
                message = p4r.ActionProfileMember(
                    action_profile_id=self._info.preamble.id, member_id=member_id
                )
                self._codec.encode(member.call, message.action)
                yield from [message] * len(member.handles) if not wanted.member_id else [message]

    def read_groups(self, wanted: p4r.ActionProfileGroup) -> Iterator[p4r.ActionProfileGroup]:
        self._use_members()
        return (group.message for group_id, group in self._groups.items() if wanted.group_id in (0, group_id))

    def acquire(self, action: p4r.TableAction) -> CompiledAction:
        """The action for a table entry. It must be released when no entry holds it."""
        found: Member | ActionGroup | None
        match action.WhichOneof("type"):
            case "action_profile_action_set":
                return self._new_action_set(action.action_profile_action_set)
            case "action_profile_member_id":
                found = self._members.get(action.action_profile_member_id)
            case "action_profile_group_id":
                found = self._groups.get(action.action_profile_group_id)
            case _:
                raise invalid("this table takes a member, a group or an action set")
        if found is None:
            raise invalid("the entry names a member or group that does not exist")
        found.entries += 1
        return found

    def _new_action_set(self, given: p4r.ActionProfileActionSet) -> ActionSet:
        if self._members or self._groups:
            raise invalid("this action profile is being programmed with members and groups")
        message = p4r.ActionProfileActionSet(action_profile_actions=given.action_profile_actions)
        items = message.action_profile_actions
        if not items:
            raise unimplemented("an action set cannot be empty")
        for item in items:
            find(self._actions, item.action.action_id, "action of this profile")
        self._check_weights([item.weight for item in items], 0)
        calls = [self._codec.decode(item.action, self._actions) for item in items]
        copies = []
        for item, call in zip(items, calls, strict=True):
            item.ClearField("action")
            self._codec.encode(call, item.action)
            copies += [call] * item.weight
        self._action_sets += 1
        return ActionSet(message, copies, [self._handles.take() for _ in copies])

    def release(self, action: CompiledAction) -> None:
        if isinstance(action, ActionSet):
            self._action_sets -= 1
            for handle in action.handles:
                self._handles.release(handle)
        elif isinstance(action, Member | ActionGroup):
            action.entries -= 1


def encode_reference(action: CompiledAction, message: p4r.TableAction) -> None:
    match action:
        case Member():
            message.action_profile_member_id = action.member_id
        case ActionGroup():
            message.action_profile_group_id = action.message.group_id
        case ActionSet():
            message.action_profile_action_set.CopyFrom(action.message)
