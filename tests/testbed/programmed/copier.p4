// Copies frames by their first byte, and writes the depth of the queue into their second.
#include <core.p4>
#include <v1model.p4>

header front_t {
    bit<8> kind;
    bit<8> depth;
}

struct headers_t { front_t front; }

struct metadata_t { }

parser CopierParser(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        packet.extract(hdr.front);
        transition accept;
    }
}

control CopierIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    action drop() { mark_to_drop(std); }
    action forward(bit<9> port) { std.egress_spec = port; }
    action flood(bit<16> group) { std.mcast_grp = group; }
    action mirror(bit<32> session) {
        clone(CloneType.I2E, session);
        drop();
    }

    table kinds {
        key = { hdr.front.kind: ternary; }
        actions = { drop; forward; flood; mirror; }
        default_action = drop();
    }

    apply { kinds.apply(); }
}

control CopierEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (hdr.front.depth == 255) {
            hdr.front.depth = (bit<8>) std.enq_qdepth;
        }
    }
}

control Unused(inout headers_t hdr, inout metadata_t meta) { apply { } }

control CopierDeparser(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(CopierParser(), Unused(), CopierIngress(), CopierEgress(), Unused(), CopierDeparser()) main;
