// What is on the wire. `wire.py` is the end hosts' view of the same bytes.

const bit<16> ETHERTYPE_IPV4 = 0x0800;
const bit<16> ETHERTYPE_PROBE = 0x88b5;
const bit<16> ETHERTYPE_MAINTENANCE = 0x88b6;
const bit<8> PROTOCOL_UDP = 17;
const bit<16> INC_PORT = 18505;

// Keys and values
const bit<8> OP_GET = 1;
const bit<8> OP_PUT = 2;
const bit<8> OP_PUT_IF = 3;
const bit<8> OP_ADD = 4;
const bit<8> OP_SWAP = 5;
const bit<8> OP_FETCHED = 6;
const bit<8> OP_STORED = 7;
const bit<8> OP_REPLICATE = 8;
// Replicated logs
const bit<8> OP_APPEND = 16;
const bit<8> OP_ACK = 17;
const bit<8> OP_COMMIT = 18;
// Aggregation
const bit<8> OP_CONTRIBUTE = 32;
const bit<8> OP_RESULT = 33;
const bit<8> OP_PEEK = 34;
const bit<8> OP_PAIR = 35;
const bit<8> OP_END = 36;
const bit<8> OP_FLUSH = 37;
// Remote calls
const bit<8> OP_CALL = 48;
const bit<8> OP_WORK = 49;
const bit<8> OP_CREDIT = 50;
// No service takes a reply, so a packet that a switch has answered can never loop.
const bit<8> OP_REPLY = 64;
// From the controller alone
const bit<8> OP_DUMP = 112;
const bit<8> OP_LOAD = 113;
const bit<8> OP_RESET = 114;

const bit<8> STATUS_OK = 0;
const bit<8> STATUS_CONFLICT = 1;
const bit<8> STATUS_OCCUPIED = 2;
const bit<8> STATUS_BUSY = 3;

@controller_header("packet_out")
header packet_out_t {
    bit<16> port;
}

@controller_header("packet_in")
header packet_in_t {
    bit<16> port;
}

header ethernet_t {
    bit<48> dst;
    bit<48> src;
    bit<16> ethertype;
}

header ipv4_t {
    bit<4> version;
    bit<4> ihl;
    bit<8> tos;
    bit<16> length;
    bit<16> id;
    bit<3> flags;
    bit<13> offset;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> src;
    bit<32> dst;
}

header udp_t {
    bit<16> src;
    bit<16> dst;
    bit<16> length;
    bit<16> checksum;
}

header inc_t {
    bit<32> instance;
    bit<64> token;
    bit<8> op;
    bit<8> status;
    bit<8> member;  // which worker, replica or store
    bit<8> via;  // a second switch that the packet must visit, as a peer; 0 for none
    bit<64> request;  // chosen by the client, and returned in the reply
    bit<32> origin_ip;  // where the reply goes; the first switch fills it in
    bit<16> origin_port;
    bit<8> flags;
    bit<8> size;  // bytes of `value` in use
    bit<32> slot;  // which of the instance's records the packet concerns
    bit<32> version;
    bit<32> stamp;
    bit<128> key;
    bit<128> value;
}

// A record on its way to or from the controller.
header state_t {
    bit<32> used;
    bit<400> record;
}

struct headers_t {
    packet_out_t packet_out;
    packet_in_t packet_in;
    ethernet_t ethernet;
    ipv4_t ipv4;
    udp_t udp;
    inc_t inc;
    state_t state;
}
