// Every kind of table. Each action leaves a mark in the packet, so a wrong match changes the output.

#include <core.p4>
#include <v1model.p4>

header keys_t {
    bit<8> a;
    bit<9> b;
    bit<7> c;
    bit<16> d;
    bit<8> has_extra;
}

header extra_t { bit<8> e; }
header marks_t { bit<96> trail; }

struct headers_t { keys_t keys; extra_t extra; marks_t marks; }
struct metadata_t { bit<2> colour; }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.keys);
        transition select(hdr.keys.has_extra[0:0]) { 1: extra; default: accept; }
    }
    state extra { packet.extract(hdr.extra); transition accept; }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    direct_counter(CounterType.packets_and_bytes) exact_hits;
    direct_counter(CounterType.packets) prefix_hits;
    direct_counter(CounterType.bytes) constant_hits;
    direct_meter<bit<2>>(MeterType.bytes) ternary_rate;
    counter(6, CounterType.packets_and_bytes) by_a;
    counter(3, CounterType.bytes) by_c;
    meter(4, MeterType.packets) rate_by_a;
    action_profile(8) plain;
    @max_group_size(8) action_selector(HashAlgorithm.crc16, 16, 16) spread;

    action mark(bit<8> value) { hdr.marks.trail = hdr.marks.trail[87:0] ++ value; }
    action forward(bit<9> port, bit<3> value) { std.egress_spec = port; mark((bit<8>)value); }
    action leave() { mark(0xee); exit; }
    action drop() { mark_to_drop(std); }
    action metered(bit<8> value) { ternary_rate.read(meta.colour); mark(value); }

    table by_exact {
        key = { hdr.keys.a: exact; hdr.keys.b: exact; }
        actions = { mark; forward; @tableonly leave; @defaultonly drop; }
        default_action = mark(1);
        counters = exact_hits;
        size = 10;
    }
    table by_prefix {
        key = { hdr.keys.d: lpm; hdr.extra.isValid(): exact; }
        actions = { mark; forward; NoAction; }
        const default_action = mark(2);
        counters = prefix_hits;
    }
    table by_odd_prefix {
        key = { hdr.keys.b: lpm; }
        actions = { mark; }
    }
    table by_ternary {
        key = { hdr.keys.a: ternary; hdr.keys.c: optional; hdr.keys.d: lpm; }
        actions = { metered; }
        meters = ternary_rate;
        size = 24;
    }
    table by_range {
        key = { hdr.keys.b: range; hdr.keys.a: range; hdr.extra.e: ternary; }
        actions = { mark; drop; }
    }
    table by_expression {
        key = { hdr.keys.a >> 1: exact @name("halved"); hdr.keys.d[2:1]: exact; }
        actions = { mark; }
        support_timeout = true;
    }
    table constant {
        key = { hdr.keys.a: ternary; hdr.keys.c: range; }
        actions = { mark; }
        const entries = {
            (1 &&& 1, 0 .. 2): mark(0x10);
            (2 &&& 2, _): mark(0x11);
            (_, 3): mark(0x12);
        }
        counters = constant_hits;
    }
    table constant_prefix {
        key = { hdr.keys.d: lpm; }
        actions = { mark; }
        const entries = { 0 &&& 0xfffc: mark(0x20); 2 &&& 0xfffe: mark(0x21); 0x8000 &&& 0x8000: mark(0x22); }
    }
    table constant_masked {
        key = { hdr.keys.a & 0x06: exact @name("masked"); }
        actions = { mark; }
        const entries = { 2: mark(0x30); 6: mark(0x31); }
    }
    table keyless {
        actions = { mark; NoAction; }
        default_action = mark(3);
    }
    table by_member {
        key = { hdr.keys.c: exact; }
        actions = { mark; forward; }
        implementation = plain;
    }
    table by_group {
        key = { hdr.keys.a: exact; hdr.keys.d: selector; hdr.keys.b: selector; }
        actions = { mark; forward; }
        implementation = spread;
    }

    apply {
        hdr.marks = {0};
        std.egress_spec = 1;
        if (!hdr.keys.isValid()) { return; }
        by_a.count((bit<32>)hdr.keys.a);
        by_c.count((bit<32>)hdr.keys.c);
        rate_by_a.execute_meter((bit<32>)hdr.keys.a, meta.colour);
        switch (by_exact.apply().action_run) {
            forward: { by_odd_prefix.apply(); }
            mark: { constant_prefix.apply(); }
        }
        if (by_prefix.apply().hit) { keyless.apply(); } else { constant.apply(); }
        by_ternary.apply();
        by_range.apply();
        by_expression.apply();
        constant_masked.apply();
        if (by_member.apply().miss) { mark(4); }
        switch (by_group.apply().action_run) {
            forward: { mark(5); }
        }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply { hdr.marks.trail[95:88] = (bit<8>)std.packet_length; }
}

control Nothing(inout headers_t hdr, inout metadata_t meta) { apply { } }
control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Nothing(), In(), Out(), Nothing(), Deparse()) main;
