// The resident program: one pipeline for all tenants, so that arrivals and departures never reload it.
//
// It routes IPv4. Each switch has an address of its own, and a packet reaches an instance by being sent
// to that address, so a service works wherever it was placed.

#include <core.p4>
#include <v1model.p4>

#include "sizes.p4"
#include "headers.p4"
#include "service.p4"
#include "services.p4"
#include "memory.p4"
#include "tenants.p4"

const bit<32> DROP_MALFORMED = 0;
const bit<32> DROP_NOT_ADMITTED = 1;
const bit<32> DROP_NO_ROUTE = 2;

const bit<32> INSTANCE_INGRESS_CLONE = 1;

#define IPV4_FIELDS { hdr.ipv4.version, hdr.ipv4.ihl, hdr.ipv4.tos, hdr.ipv4.length, hdr.ipv4.id, \
    hdr.ipv4.flags, hdr.ipv4.offset, hdr.ipv4.ttl, hdr.ipv4.protocol, hdr.ipv4.src, hdr.ipv4.dst }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start {
        transition select(std.ingress_port) {
            CPU_PORT: from_controller;
            default: ethernet;
        }
    }

    // The only way to a `state` header, so no host can send a maintenance packet.
    state from_controller {
        packet.extract(hdr.packet_out);
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            ETHERTYPE_MAINTENANCE: maintenance;
            default: accept;
        }
    }

    state maintenance {
        packet.extract(hdr.inc);
        packet.extract(hdr.state);
        transition select((bit<16>)hdr.inc.stamp) {
            INC_SMALL_BYTES: small_payload;
            INC_LARGE_BYTES: large_payload;
            default: accept;
        }
    }

    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            ETHERTYPE_IPV4: ipv4;
            default: accept;
        }
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.offset, hdr.ipv4.protocol) {
            (0, PROTOCOL_UDP): udp;
            default: accept;
        }
    }

    state udp {
        packet.extract(hdr.udp);
        transition select(hdr.udp.dst) {
            INC_PORT: inc;
            default: to_host;
        }
    }

    // A host may listen on any port, so only its length shows that this may be an instance's packet.
    state to_host {
        transition select(hdr.udp.length) {
            INC_UDP_LENGTH: note_instance;
            INC_UDP_LENGTH + INC_SMALL_BYTES: note_instance;
            INC_UDP_LENGTH + INC_LARGE_BYTES: note_instance;
            default: accept;
        }
    }

    state note_instance {
        meta.instance = packet.lookahead<bit<32>>();
        transition accept;
    }

    state inc {
        packet.extract(hdr.inc);
        meta.instance = hdr.inc.instance;
        transition select(hdr.udp.length) {
            INC_UDP_LENGTH + INC_SMALL_BYTES: small_payload;
            INC_UDP_LENGTH + INC_LARGE_BYTES: large_payload;
            default: accept;
        }
    }

    state small_payload {
        packet.extract(hdr.payload.small);
        transition accept;
    }

    state large_payload {
        packet.extract(hdr.payload.large);
        transition accept;
    }
}

control Verify(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.ipv4.isValid(), IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control HireIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    counter(3, CounterType.packets) drops;
    Tenants() tenants;

    action here() { }

    table addresses {
        key = { hdr.ipv4.dst: exact @name("ip"); }
        actions = { here; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 1;
    }

    action forward(bit<9> port) {
        std.egress_spec = port;
    }

    table routes {
        key = { hdr.ipv4.dst: lpm @name("ip"); }
        actions = { forward; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_ROUTES;
    }

    // Where a path that was chosen for an instance leaves the ordinary route.
    table instance_routes {
        key = {
            meta.instance: exact @name("instance");
            hdr.ipv4.src: exact @name("source");
            hdr.ipv4.dst: exact @name("target");
        }
        actions = { forward; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_INSTANCE_ROUTES;
    }

    apply {
        mark_to_drop(std);
        bit<8> next = NEXT_DROP;
        bool for_tenant = false;

        if (std.parser_error != error.NoError) {
            drops.count(DROP_MALFORMED);
        } else if (hdr.state.isValid()) {
            for_tenant = true;
        } else if (hdr.packet_out.isValid()) {
            std.egress_spec = (bit<9>)hdr.packet_out.port;
        } else if (hdr.ethernet.ethertype == ETHERTYPE_PROBE) {
            next = NEXT_CONTROLLER;
        } else if (!hdr.ipv4.isValid()) {
            drops.count(DROP_NO_ROUTE);
        } else if (std.checksum_error == 1 || hdr.ipv4.version != 4 || hdr.ipv4.ihl != 5) {
            drops.count(DROP_MALFORMED);
        } else if (!addresses.apply().hit) {
            next = NEXT_ROUTE;
        } else if (hdr.inc.isValid() && hdr.inc.size <= 16 && hdr.ipv4.length == hdr.udp.length + 20
                   && (hdr.udp.length == INC_UDP_LENGTH || HAS_PAYLOAD(hdr.payload))) {
            for_tenant = true;
        } else {
            drops.count(DROP_MALFORMED);
        }

        if (for_tenant) {
            tenants.apply(hdr, meta, next);
        }
        hdr.packet_out.setInvalid();

        if (next == NEXT_NOT_ADMITTED) {
            drops.count(DROP_NOT_ADMITTED);
        } else if (next == NEXT_CONTROLLER) {
            hdr.packet_in = {(bit<16>)std.ingress_port};
            std.egress_spec = CPU_PORT;
        } else if (next != NEXT_DROP) {
            // Hops between the switches of an instance count too, so no service can keep a packet alive.
            hdr.ipv4.ttl = hdr.ipv4.ttl |-| 1;
            if (hdr.ipv4.ttl == 0) {
                drops.count(DROP_NO_ROUTE);
            } else if (next == NEXT_MULTICAST) {
                std.mcast_grp = meta.group;
            } else if (!instance_routes.apply().hit) {
                if (!routes.apply().hit) {
                    drops.count(DROP_NO_ROUTE);
                }
            }
        }
    }
}

control HireEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    action address_member(bit<32> ip, bit<16> port) {
        hdr.ipv4.dst = ip;
        hdr.udp.dst = port;
    }

    // Members may be several hops away, so each copy is addressed, and routed from there on.
    table members {
        key = {
            meta.group: exact @name("group");
            std.egress_rid: exact @name("replica");
        }
        actions = { address_member; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_INSTANCES * MAX_MEMBERS;
    }

    action set_mac(bit<48> mac) {
        hdr.ethernet.src = hdr.ethernet.dst;
        hdr.ethernet.dst = mac;
    }

    table hosts {
        key = { std.egress_port: exact @name("port"); }
        actions = { set_mac; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_PORTS;
    }

    apply {
        if (std.instance_type == INSTANCE_INGRESS_CLONE) {
            hdr.inc.slot = meta.next_slot;
            recirculate_preserving_field_list(KEPT);
        } else if (std.egress_rid != 0 && !members.apply().hit) {
            mark_to_drop(std);
        } else {
            hosts.apply();
        }
    }
}

control Checksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.ipv4.isValid(), IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);
    }
}

V1Switch(Parse(), Verify(), HireIngress(), HireEgress(), Checksum(), Deparse()) main;
