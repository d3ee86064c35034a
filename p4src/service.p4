// The contract between the resident program and a service, which is one control:
//
//     control Name(inout inc_t inc, in instance_t self, inout record_t summary,
//                  inout record_t record, inout verdict_t verdict)
//
// `record` is the one that `inc.slot` names, and `summary` is the instance's own on this switch. Both start
// as zeros and are written back afterwards. A service never sees a register or an address, so it can
// reach neither another tenant's memory nor a host that its driver did not name.
//
// A record's fields (`wire.p4`) are named for their commonest use; a service may keep what it likes in them.
// If its driver sets `payload_bytes`, the control takes two more: `inout inc_payload_t payload`, which is the
// packet's, and `inout inc_payload_t held`, which is the record's. It may make either valid or invalid,
// but a packet that came without a large payload and would leave with one is refused.

// What the driver said of this switch's part in the instance.
struct instance_t {
    bit<8> service;
    bit<8> member;  // how its peers know this switch
    bit<1> first;  // the head of a chain, or the root of a tree
    bit<1> last;  // the tail of a chain
    bit<32> arg0;
    bit<32> arg1;
    bit<16> resets;  // how often the operator has reset it
    bit<8> pass;  // 0, unless the packet has been recirculated
}

const bit<8> REFUSE = 0;
const bit<8> ABSORB = 1;
const bit<8> ANSWER = 2;  // reply to the origin
const bit<8> RELAY = 3;  // pass a server's reply on to the origin
const bit<8> TO_PEER = 4;
const bit<8> TO_MEMBERS = 5;  // multicast

struct verdict_t {
    bit<8> fate;
    bit<8> peer;
    // Also see the packet once more, as it arrived but naming `next_slot`. Over the instance's share that
    // does not happen, and a packet that was to be absorbed is answered with STATUS_BUSY.
    bool again;
    bit<32> next_slot;
}

#define HAS_PAYLOAD(p) (p.small.isValid() || p.large.isValid())

// Sequence numbers wrap around.
#define NEWER(a, b) ((int<32>)((a) - (b)) > 0)

action send_to_peer(inout verdict_t verdict, in bit<8> peer) {
    verdict.fate = TO_PEER;
    verdict.peer = peer;
}

action copy_to_packet(in record_t record, inout inc_t inc) {
    inc.value = record.value;
    inc.size = record.size;
    inc.version = record.version;
}

action copy_to_record(in inc_t inc, inout record_t record) {
    record.key = inc.key;
    record.value = inc.value;
    record.size = inc.size;
    record.version = inc.version;
}
