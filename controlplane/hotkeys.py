"""NetCache's controller: gives a slot to a key that the switch reports as hot, and takes it back."""

from hire.controlplane.p4runtime.entries import PINS, Action, Entries, Key
from hire.p4src.program import SIZES


def consider(pins: Entries, instance: int, slot: int, key: int, resident_hits: int) -> bool:
    """Updates one instance's pins on one switch, oldest first. Returns whether they changed.

    A key is reported after HOT_AFTER misses, with the hits that its slot had meanwhile. A key that loses
    its pin for lack of room, and is still fought over, is soon reported again.
    """
    place, pin = Key(PINS, (instance, slot)), Action("pin", (key,))
    if place in pins and (pins[place] == pin or resident_hits >= SIZES["HOT_AFTER"]):
        return False
    pins.pop(place, None)
    pins[place] = pin
    if len(pins) > SIZES["MAX_PINS"]:
        del pins[next(iter(pins))]
    return True
