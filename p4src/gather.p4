// The gather-then-send family: SHArP-style aggregation, DAIET and HovercRaft's fast path.
// Peer 0 is the parent in a tree, or the leader; the members are the children, or the followers.

const bit<8> GATHER_DONE = 1;

// Starts the record afresh if the packet opens a newer round. `current` is false for an older round.
control Open(in inc_t inc, inout record_t record, out bool current) {
    apply {
        if (NEWER(inc.version, record.version)) {
            record = {0, 0, 0, inc.version, 0, 0, 0};
        }
        current = inc.version == record.version;
    }
}

// Ticks the sender off among `members`. `extra` is the bitmap of those heard, and `size` their number.
control TickOff(in inc_t inc, in bit<32> members, inout record_t record, out bool news) {
    apply {
        bit<64> sender = 64w1 << inc.member;
        news = (bit<32>)inc.member < members && record.extra & sender == 0;
        if (news) {
            record.extra = record.extra | sender;
            record.size = record.size + 1;
        }
    }
}

// Adds a payload to the held one, as 32-bit lanes. Workers bias their numbers and leave headroom, so no lane
// carries into the next and one wide addition sums 64 of them. A real pipeline would use one ALU a lane.
control AddPayload(in inc_payload_t payload, inout inc_payload_t held) {
    apply {
        if (!HAS_PAYLOAD(held)) {
            held = payload;
        } else if (held.large.isValid() && payload.large.isValid()) {
            held.large.data0 = held.large.data0 + payload.large.data0;
            held.large.data1 = held.large.data1 + payload.large.data1;
            held.large.data2 = held.large.data2 + payload.large.data2;
            held.large.data3 = held.large.data3 + payload.large.data3;
        } else if (held.small.isValid() && payload.small.isValid()) {
            held.small.data = held.small.data + payload.small.data;
        }
    }
}

// Puts the held sums into a packet that brought numbers. One that brought none has no room for them, and is
// marked as from an absent worker (numbers.py), so that nobody takes it for the sums.
control TakeSums(inout inc_t inc, inout inc_payload_t payload, in inc_payload_t held) {
    apply {
        if (payload.large.isValid()) {
            payload.large = held.large;
        } else if (payload.small.isValid()) {
            payload.small = held.small;
        } else if (HAS_PAYLOAD(held)) {
            inc.value[63:32] = 1;
        }
    }
}

// Sums the payloads, and the four 32-bit lanes of `value`, from `arg0` children. The record keeps the partial
// sum, and then the result, so that a retransmission is answered or sent upwards again but never added twice.
// The summary's `version` is the newest round that any child has opened.
control Sharp(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
              inout verdict_t verdict, inout inc_payload_t payload, inout inc_payload_t held) {
    TakeSums() take_sums;

    apply {
        bool publish = false;
        if (inc.op == OP_PEEK) {
            inc.version = summary.version;
            verdict.fate = ANSWER;
        } else if (inc.op == OP_CONTRIBUTE) {
            bool current;
            bool news;
            if (NEWER(inc.version, summary.version)) {
                summary.version = inc.version;
            }
            if (NEWER(inc.version, record.version)) {
                held.small.setInvalid();
                held.large.setInvalid();
            }
            Open.apply(inc, record, current);
            if (current && record.flags == GATHER_DONE) {
                inc.value = record.value;
                take_sums.apply(inc, payload, held);
                verdict.fate = ANSWER;
            } else if (current) {
                TickOff.apply(inc, self.arg0, record, news);
                if (news) {
                    record.value = (record.value[127:96] + inc.value[127:96])
                        ++ (record.value[95:64] + inc.value[95:64])
                        ++ (record.value[63:32] + inc.value[63:32])
                        ++ (record.value[31:0] + inc.value[31:0]);
                    AddPayload.apply(payload, held);
                }
                if ((bit<32>)record.size != self.arg0) {
                    verdict.fate = ABSORB;
                } else {
                    inc.value = record.value;
                    take_sums.apply(inc, payload, held);
                    inc.member = self.member;
                    if (self.first == 1) {
                        publish = true;
                    } else {
                        send_to_peer(verdict, 0);
                    }
                }
            }
        } else if (inc.version == record.version && self.first == 0) {
            publish = record.flags != GATHER_DONE;
            verdict.fate = ABSORB;
        }

        if (publish) {
            record.value = inc.value;
            held = payload;
            record.flags = GATHER_DONE;
            inc.op = OP_RESULT;
            verdict.fate = TO_MEMBERS;
        }
    }
}

// DAIET's summary, beside the round and the children heard.
#define PAIRS_OWED summary.key[127:96]
#define CHECK_OWED summary.key[95:64]
#define PAIRS_SENT summary.key[63:32]
#define CHECK_SENT summary.key[31:0]
#define STACK_TOP summary.stamp
#define ALL_IN ((bit<32>)summary.size == self.arg0 && summary.key[127:64] == 0)

// What a pair adds to the checksum in an end marker.
action check_pair(in inc_t inc, out bit<32> check) {
    hash(check, HashAlgorithm.crc32, 32w0, {inc.key, inc.value}, 33w0x100000000);
}

// Sums pairs by key; one that collides passes on untouched. Used slots form a stack, linked through their
// `stamp` (slot + 1, or 0 at the bottom). An end marker announces the count and checksum of a child's pairs.
// When exactly those pairs are in from all `arg0` children, the switch pops one slot a pass and then sends
// its own end marker. A flush that runs out of passes or share stops, and goes on with the next OP_FLUSH.
control Daiet(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
              inout verdict_t verdict) {
    apply {
        bool current;
        bool news;
        bit<32> check;
        bool send_pair = false;
        Open.apply(inc, summary, current);
        if (current && summary.flags != GATHER_DONE) {
            verdict.fate = ABSORB;
            if (!ALL_IN) {
                if (inc.op == OP_PAIR) {
                    check_pair(inc, check);
                    PAIRS_OWED = PAIRS_OWED - 1;
                    CHECK_OWED = CHECK_OWED - check;
                    if (record.version != inc.version) {
                        copy_to_record(inc, record);
                        record.stamp = STACK_TOP;
                        STACK_TOP = inc.slot + 1;
                    } else if (record.key == inc.key) {
                        record.value[127:64] = record.value[127:64] + inc.value[127:64];
                    } else {
                        send_pair = true;
                    }
                } else if (inc.op == OP_END) {
                    TickOff.apply(inc, self.arg0, summary, news);
                    if (news) {
                        PAIRS_OWED = PAIRS_OWED + inc.stamp;
                        CHECK_OWED = CHECK_OWED + inc.value[127:96];
                    }
                }
                verdict.again = ALL_IN;
            } else if (self.pass == 0) {
                verdict.again = true;
            } else if (STACK_TOP == 0) {
                summary.flags = GATHER_DONE;
                inc.op = OP_END;
                inc.stamp = PAIRS_SENT;
                inc.value = CHECK_SENT ++ 96w0;
                send_to_peer(verdict, 0);
            } else if (STACK_TOP == inc.slot + 1) {
                STACK_TOP = record.stamp;
                inc.key = record.key;
                inc.value = record.value;
                send_pair = true;
                verdict.again = true;
            }

            verdict.next_slot = STACK_TOP |-| 1;
            inc.member = self.member;
            if (send_pair) {
                check_pair(inc, check);
                inc.op = OP_PAIR;
                PAIRS_SENT = PAIRS_SENT + 1;
                CHECK_SENT = CHECK_SENT + check;
                send_to_peer(verdict, 0);
            }
        }
        // The answer tells a worker that what it sent before has been taken in.
        if (self.pass == 0 && inc.op == OP_FLUSH) {
            verdict.fate = ANSWER;
        }
    }
}

// Fans an entry out to `arg0` followers, and tells the leader once when `arg1` of them hold it. The entry's
// index is its `version` and its term its `stamp`. Followers take entries in order.
control Hovercraft(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
                   inout verdict_t verdict) {
    apply {
        bool current;
        bool news;
        if (inc.op == OP_APPEND && !NEWER(summary.stamp, inc.stamp)) {
            summary.stamp = inc.stamp;
            if (record.stamp != inc.stamp) {
                record.version = inc.version - 1;  // an older term's acknowledgements do not count
            }
            Open.apply(inc, record, current);
            record.stamp = inc.stamp;
            if (current && (bit<32>)record.size >= self.arg1) {
                inc.op = OP_COMMIT;
                send_to_peer(verdict, 0);
            } else if (current) {
                verdict.fate = TO_MEMBERS;
            }
        } else if (inc.op == OP_ACK && inc.stamp == summary.stamp && inc.stamp == record.stamp
                   && inc.version == record.version) {
            TickOff.apply(inc, self.arg0, record, news);
            verdict.fate = ABSORB;
            if (news && (bit<32>)record.size == self.arg1) {
                inc.op = OP_COMMIT;
                send_to_peer(verdict, 0);
            }
        }
    }
}
