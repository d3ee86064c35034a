"""Decides whether a history of calls to a key-value store is linearizable.

Keys are independent, so each is checked alone. The search walks through the calls' starts and ends in order
of time, and keeps every state that some legal order of the calls so far can have led to.
"""

import math
from collections import defaultdict, deque
from typing import Any, NamedTuple

UNKNOWN = "unknown"
"""The result of a call that may have taken effect before its end, or not at all."""


class Call(NamedTuple):
    """One call of a client's method. Times are in seconds, by a clock that all clients share."""

    client: int
    method: str
    key: str
    arguments: tuple
    result: Any
    start: float
    end: float = math.inf


def _number(value):
    return int.from_bytes(value or b"", signed=True)


def _stored(number):
    return number.to_bytes(8, signed=True)


def step(value, call):
    """What the call returns if its key holds `value`, and what the key then holds."""
    match call.method, call.arguments:
        case "get", ():
            return value, value
        case "put", (new, *_):
            return None, new
        case "delete", ():
            return value is not None, None
        case "lapse", (expiring,):  # no client's call: the deadline of a value that is unique
            return None, None if value == expiring else value
        case "compare_and_set", (expected, new):
            return (True, new) if value == expected else (False, value)
        case "add", (amount,):
            return _number(value) + amount, _stored(_number(value) + amount)
        case "swap", (expected, new):
            return (True, _stored(new)) if _number(value) == expected else (False, value)
    raise ValueError(f"no model of {call}")


def _reachable(states, running):
    """A state is the key's value, and those of the running calls that have taken effect.

    One is left out if another differs only in having used fewer of the calls that need not take effect.
    """
    optional = {number for number, call in running.items() if call.result == UNKNOWN}
    found, used = set(), defaultdict(list)
    unexplored = deque(sorted(states, key=lambda state: len(state[1])))
    while unexplored:
        value, done = unexplored.popleft()
        alike = used[value, done - optional]
        if any(other <= done for other in alike):
            continue
        alike.append(done)
        found.add((value, done))
        for number in running.keys() - done:
            result, after = step(value, running[number])
            if running[number].result in (result, UNKNOWN):
                unexplored.append((after, done | {number}))
    return found


def _first_violation(calls):
    # At equal times starts come first, so that such calls count as concurrent.
    events = [(call.start, False, number) for number, call in enumerate(calls)]
    events += [(call.end, True, number) for number, call in enumerate(calls) if call.end < math.inf]
    states, running = {(None, frozenset())}, {}
    for _, ends, number in sorted(events):
        if not ends:
            running[number] = calls[number]
            continue
        optional = calls[number].result == UNKNOWN
        reached = _reachable(states, running)
        states = {(value, done - {number}) for value, done in reached if optional or number in done}
        if not states:
            return calls[number]
        del running[number]
    return None


def violations(history):
    """For each key that has one, the first call whose result no order of the calls explains."""
    by_key = defaultdict(list)
    for call in history:
        if (call.method, call.result) != ("get", UNKNOWN):
            by_key[call.key].append(call)
    return [call for calls in by_key.values() if (call := _first_violation(calls))]


def until(history, moment):
    """The history as it stood at that moment."""
    begun = [call for call in history if call.start < moment]
    return [call if call.end < moment else call._replace(result=UNKNOWN, end=math.inf) for call in begun]
