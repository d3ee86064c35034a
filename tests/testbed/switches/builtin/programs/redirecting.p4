// Every way in which a packet can be copied, looped, cut short or shown to the controller. The packet says
// which of them it wants, and each copy that leaves reports the metadata that it carried.

#include <core.p4>
#include <v1model.p4>

const bit<9> CPU_PORT = 255;

@controller_header("packet_out") header packet_out_t { bit<7> tag; bit<9> port; }
@controller_header("packet_in") header packet_in_t { bit<3> kind; bit<13> port; }

header wishes_t {
    bit<1> ingress_clone; bit<1> egress_clone; bit<1> resubmit; bit<1> recirculate;
    bit<1> truncate; bit<1> digest; bit<1> drop_late; bit<1> for_ever;
    bit<8> port; bit<8> group; bit<8> session; bit<8> value;
}

header report_t {
    bit<8> ingress_type; bit<8> egress_type; bit<16> ingress_port; bit<16> egress_port; bit<16> replica;
    bit<16> ingress_length; bit<16> egress_length; bit<8> kept; bit<8> kept_by_clones; bit<8> lost;
}

struct headers_t { packet_out_t packet_out; packet_in_t packet_in; wishes_t wishes; report_t report; }

struct metadata_t {
    @field_list(1, 2) bit<8> kept;
    @field_list(2) bit<8> kept_by_clones;
    bit<8> lost;
    bit<8> ingress_type;
    bit<16> ingress_length;
}

struct sighting_t { bit<8> value; bit<9> port; }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        transition select(std.ingress_port) { CPU_PORT: from_controller; default: wishes; }
    }
    state from_controller { packet.extract(hdr.packet_out); transition wishes; }
    state wishes { packet.extract(hdr.wishes); transition accept; }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(8, CounterType.packets_and_bytes) ingress_passes;
    meter(1, MeterType.packets) limit;

    apply {
        if (!hdr.wishes.isValid()) { mark_to_drop(std); return; }
        ingress_passes.count(std.instance_type);
        bool again = std.instance_type == 0 || hdr.wishes.for_ever == 1;
        meta.kept = meta.kept + 1;
        meta.kept_by_clones = meta.kept_by_clones + hdr.wishes.value;
        meta.lost = meta.lost + 1;
        meta.ingress_type = (bit<8>)std.instance_type;
        meta.ingress_length = (bit<16>)std.packet_length;
        std.egress_spec = (bit<9>)hdr.wishes.port;
        std.mcast_grp = (bit<16>)hdr.wishes.group;
        if (hdr.packet_out.isValid()) {
            std.egress_spec = hdr.packet_out.port;
            hdr.wishes.value = (bit<8>)hdr.packet_out.tag;
            hdr.packet_out.setInvalid();
        }
        if (hdr.wishes.value == 0xff) { limit.execute_meter(0, hdr.wishes.value); }
        if (hdr.wishes.digest == 1) { digest<sighting_t>(1, {hdr.wishes.value, std.ingress_port}); }
        if (hdr.wishes.ingress_clone == 1) { clone_preserving_field_list(CloneType.I2E, (bit<32>)hdr.wishes.session, 2); }
        if (hdr.wishes.resubmit == 1 && again) { resubmit_preserving_field_list(1); }
        if (hdr.wishes.truncate == 1 && hdr.wishes.value[0:0] == 1) { truncate(7); }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(8, CounterType.packets_and_bytes) egress_passes;

    apply {
        egress_passes.count(std.instance_type);
        if (!hdr.wishes.isValid()) { return; }
        bool for_ever = hdr.wishes.for_ever == 1;
        if (hdr.wishes.egress_clone == 1 && (std.instance_type != 2 || for_ever)) {
            clone(CloneType.E2E, (bit<32>)hdr.wishes.session);
        }
        if (hdr.wishes.recirculate == 1) {
            hdr.wishes.recirculate = hdr.wishes.for_ever;
            recirculate_preserving_field_list(1);
        } else if (std.egress_port == CPU_PORT) {
            hdr.packet_in = {(bit<3>)std.instance_type, (bit<13>)std.ingress_port};
        }
        if (!for_ever) {
            hdr.report = {
                meta.ingress_type, (bit<8>)std.instance_type, (bit<16>)std.ingress_port, (bit<16>)std.egress_port,
                std.egress_rid, meta.ingress_length, (bit<16>)std.packet_length, meta.kept, meta.kept_by_clones, meta.lost
            };
        }
        if (hdr.wishes.truncate == 1 && hdr.wishes.value[1:1] == 1) { truncate(12); }
        if (hdr.wishes.drop_late == 1) { mark_to_drop(std); }
    }
}

control Nothing(inout headers_t hdr, inout metadata_t meta) { apply { } }
control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Nothing(), In(), Out(), Nothing(), Deparse()) main;
