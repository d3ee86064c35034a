// The cache family: NetCache, DistCache and IncBricks.
//
// A slot holds one key. Every request for that key passes this switch, and so does the store's reply, which
// fills the slot. No read returns a value older than an acknowledged write, because:
// - for the key in the slot, a reply counts only if its version is at least the slot's;
// - another key moves in only if no write's reply has passed the slot since its request did. The slot
//   counts those replies in `stamp`, and the request carries the count to the store and back.
//
// A key earns credit for its slot by hits, and pays one for each other key that it keeps out. So under a
// skewed load a slot stays with its hottest key, and a scan or a burst of writes does not flush the cache.

const bit<8> CACHE_VALID = 1;
const bit<8> CACHE_TAKEN = 2;
#define CREDIT(record) record.flags[7:4]
const bit<4> CREDIT_A_HIT = 2;
const bit<8> CACHE_RELAYED = 1;  // in the packet: this write passes two switches

struct hot_key_t {
    bit<32> instance;
    bit<32> slot;
    bit<128> key;
    bit<16> resident_hits;
}

// IncBricks: computes on the cached integer, and hands the outcome to the store as a write that holds only
// if the version is still the cached one. With nothing cached it assumes a new key. If that is wrong, the
// store's refusal fills the slot.
control Compute(inout inc_t inc, in record_t record) {
    apply {
        bit<64> number = 0;
        inc.version = 0;
        if (record.key == inc.key && record.flags & CACHE_VALID != 0 && record.version != 0) {
            number = record.value[127:64];
            inc.version = record.size == 8 ? record.version : NO_VERSION;
        }
        if (inc.op == OP_ADD) {
            number = number + inc.value[127:64];
        } else if (number == inc.value[63:0]) {
            number = inc.value[127:64];
        } else {
            // Only the store knows whether this is a repeat of a swap that succeeded, so it says no.
            inc.version = NO_VERSION;
        }
        inc.op = OP_PUT_IF;
        inc.value = number ++ 64w0;
        inc.size = 8;
    }
}

// Counts a miss in a count-min sketch, and reports the key when its estimate reaches HOT_AFTER. Each slot
// has two rows of six 4-bit counters in `extra[47:0]`; `extra[63:48]` counts the resident key's hits.
control CountMiss(in inc_t inc, inout record_t record) {
    apply {
        bit<8> first;
        bit<8> second;
        hash(first, HashAlgorithm.crc32, 8w0, {inc.key}, 8w6);
        hash(second, HashAlgorithm.crc16, 8w6, {inc.key}, 8w6);
        first = first << 2;
        second = second << 2;
        bit<64> a = (record.extra >> first) & 15;
        bit<64> b = (record.extra >> second) & 15;
        bit<64> estimate = (a < b ? a : b) + 1;
        if (estimate == (bit<64>)HOT_AFTER) {
            digest<hot_key_t>(1, {inc.instance, inc.slot, inc.key, record.extra[63:48]});
            record.extra = 0;
        } else {
            // A conservative update: no counter rises above the estimate.
            record.extra = record.extra + ((bit<64>)(bit<1>)(a < estimate) << first)
                + ((bit<64>)(bit<1>)(b < estimate) << second);
        }
    }
}

// Peers are the stores, and for DistCache the other switches. `arg0` is 1 if hot keys are reported.
control Cache(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
              inout verdict_t verdict, inout inc_payload_t payload, inout inc_payload_t held) {
    bool pinned = false;
    bool welcome = true;

    action pin(bit<128> key) {
        pinned = true;
        welcome = inc.key == key;
    }

    // A slot that the controller has given to a hot key takes no other.
    table pins {
        key = {
            inc.instance: exact @name("instance");
            inc.slot: exact @name("slot");
        }
        actions = { pin; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_INSTANCES * MAX_PINS;
    }

    apply {
        bool resident = record.key == inc.key && record.flags & CACHE_TAKEN != 0;
        // A reset starts the count again, so the count alone would let a reply from before it in.
        bit<32> writes = record.stamp + (self.resets ++ 16w0);

        if (inc.op == OP_GET) {
            summary.version = summary.version + 1;
            if (resident && record.flags & CACHE_VALID != 0) {
                copy_to_packet(record, inc);
                payload.small = held.small;
                record.extra[63:48] = record.extra[63:48] |+| 1;
                CREDIT(record) = CREDIT(record) |+| CREDIT_A_HIT;
                inc.stamp = summary.version;
                verdict.fate = ANSWER;
            } else {
                if (self.arg0 == 1) {
                    CountMiss.apply(inc, record);
                }
                inc.stamp = writes;
                inc.via = 0;
                send_to_peer(verdict, inc.member);
            }
        } else if (inc.op == OP_FETCHED || inc.op == OP_STORED) {
            // Of a write's two switches, only the one next to the store stamped it.
            bool stamped_here = inc.flags & CACHE_RELAYED == 0 || inc.via != 0;
            pins.apply();
            if (!resident) {
                welcome = welcome && (pinned || CREDIT(record) == 0);
                CREDIT(record) = CREDIT(record) |-| 1;
            }
            if (resident ? !NEWER(record.version, inc.version) : welcome && stamped_here && inc.stamp == writes) {
                copy_to_record(inc, record);
                held.small = payload.small;
                record.flags = record.flags | CACHE_TAKEN | CACHE_VALID;
            }
            if (inc.op == OP_STORED) {
                record.stamp = record.stamp + 1;
            }
            if (inc.via != 0) {
                send_to_peer(verdict, inc.via);
                inc.via = 0;
            } else {
                inc.stamp = summary.version;  // the load, by which a DistCache client chooses
                verdict.fate = RELAY;
            }
        } else {
            if (inc.op == OP_ADD || inc.op == OP_SWAP) {
                Compute.apply(inc, record);
                CREDIT(record) = CREDIT(record) |+| (resident ? CREDIT_A_HIT : 0);
            }
            if (resident) {
                record.flags = record.flags & ~CACHE_VALID;
            }
            if (inc.via != 0 && inc.flags & CACHE_RELAYED == 0) {
                send_to_peer(verdict, inc.via);
                inc.via = self.member;
                inc.flags = CACHE_RELAYED;
            } else {
                inc.stamp = writes;
                send_to_peer(verdict, inc.member);
            }
        }
    }
}
