// An IPv4 router with one of each thing that a test can look at.

#include <core.p4>
#include <v1model.p4>

header ethernet_t { bit<48> dst; bit<48> src; bit<16> ether_type; }
header ipv4_t {
    bit<8> version_ihl; bit<8> tos; bit<16> length; bit<32> fragment;
    bit<8> ttl; bit<8> protocol; bit<16> checksum; bit<32> src; bit<32> dst;
}
struct headers_t { ethernet_t ethernet; ipv4_t ipv4; }
struct metadata_t { bit<32> seen; }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) { 0x0800: ipv4; default: accept; }
    }
    state ipv4 { packet.extract(hdr.ipv4); transition accept; }
}

control Route(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<32>>(4) seen;
    counter(4, CounterType.packets_and_bytes) arrivals;
    direct_counter(CounterType.packets_and_bytes) routed;

    action drop() { mark_to_drop(std); }
    action flood(bit<16> group) { std.mcast_grp = group; }
    action forward(bit<48> mac, bit<9> port) {
        hdr.ethernet.dst = mac;
        std.egress_spec = port;
        if (hdr.ipv4.ttl > 0) { hdr.ipv4.ttl = hdr.ipv4.ttl - 1; }
    }
    table routes {
        key = { hdr.ipv4.dst: lpm; }
        actions = { forward; flood; drop; }
        default_action = drop;
        counters = routed;
    }
    // Two of its keys end in the same word.
    table acl {
        key = { hdr.ethernet.dst: ternary; hdr.ipv4.dst: ternary; hdr.ipv4.ttl: range; hdr.ipv4.tos: optional; }
        actions = { drop; }
    }
    // p4c describes this in the P4Info, and then removes it.
    table unreachable {
        key = { hdr.ipv4.src: exact; }
        actions = { drop; }
    }

    apply {
        arrivals.count((bit<32>)std.ingress_port);
        if (!hdr.ipv4.isValid()) {
            drop();
            return;
        }
        seen.read(meta.seen, (bit<32>)std.ingress_port);
        seen.write((bit<32>)std.ingress_port, meta.seen + 1);
        routes.apply();
        acl.apply();
        switch (hdr.ipv4.protocol) {
            1: { log_msg("ICMP from port {}", {std.ingress_port}); }
            2: { clone(CloneType.I2E, 7); }
        }
        bit<8> never = 0;
        if (never == 1) { unreachable.apply(); }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) { apply { } }
control Verify(inout headers_t hdr, inout metadata_t meta) { apply { } }
control Update(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.ipv4.isValid(), {
            hdr.ipv4.version_ihl, hdr.ipv4.tos, hdr.ipv4.length, hdr.ipv4.fragment,
            hdr.ipv4.ttl, hdr.ipv4.protocol, hdr.ipv4.src, hdr.ipv4.dst
        }, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}
control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Verify(), Route(), Out(), Update(), Deparse()) main;
