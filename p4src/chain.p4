// The chain family: NetChain. Peer 0 is the next switch.
//
// A write names the version that it replaces, so a late duplicate cannot undo a newer write. Whatever the
// head decides, it sends its record down the chain and the tail replies: a client then learns only what
// every replica holds, and a write that was lost on the way is repaired by the next packet for its slot.
//
// A client that finds another key in a slot tries the next. If none is free, it takes over that of a deleted
// or expired key. The head counts takeovers in `summary.version`, and tells the count in `stamp`. A takeover
// names the count under which its client found its key in no slot, so no key ever gets two.

const bit<8> CHAIN_TAKE_OVER = 1;  // in the packet's flags

control Chain(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
              inout verdict_t verdict, inout inc_payload_t payload, inout inc_payload_t held) {
    apply {
        bool other_key = record.version != 0 && record.key != inc.key;
        bool pass_on = false;

        if (inc.op == OP_GET) {
            inc.status = other_key ? STATUS_OCCUPIED : STATUS_OK;
            copy_to_packet(record, inc);
            payload.small = held.small;
            verdict.fate = ANSWER;
        } else if (inc.op == OP_PUT_IF && self.first == 1) {
            inc.status = STATUS_OK;
            bool takes_over = inc.flags == CHAIN_TAKE_OVER && inc.stamp == summary.version
                && inc.version == record.version;
            if (other_key && !takes_over) {
                inc.status = STATUS_OCCUPIED;
            } else if (inc.version == record.version) {
                summary.version = summary.version + (bit<32>)(bit<1>)other_key;
                inc.version = record.version + 1;
                copy_to_record(inc, record);
                held.small = payload.small;
                record.extra = inc.request;
            } else if (record.extra != inc.request) {
                inc.status = STATUS_CONFLICT;
            }
            inc.op = OP_REPLICATE;
            inc.stamp = summary.version;
            inc.key = record.key;
            copy_to_packet(record, inc);
            payload.small = held.small;
            pass_on = true;
        } else if (inc.op == OP_REPLICATE && self.first == 0 && !NEWER(record.version, inc.version)) {
            if (inc.version != record.version) {
                copy_to_record(inc, record);
                held.small = payload.small;
                // Kept so that a replica which becomes the head still knows a repeat of this write.
                record.extra = inc.status == STATUS_OK ? inc.request : 0;
            }
            pass_on = true;
        }

        if (pass_on) {
            verdict.fate = self.last == 1 ? ANSWER : TO_PEER;
        }
    }
}
