// The headers around an INC header, which `wire.p4` defines.

#include "wire.p4"

const bit<16> ETHERTYPE_IPV4 = 0x0800;
const bit<8> PROTOCOL_UDP = 17;
const bit<16> INC_UDP_LENGTH = 8 + INC_HEADER_BYTES;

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

// What follows an INC header, or is held with a record. If both are valid, only the large one counts.
struct inc_payload_t {
    inc_small_t small;
    inc_large_t large;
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
    inc_payload_t payload;
}
