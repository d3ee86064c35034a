// What happens to an INC packet that is addressed to this switch: admission, its service, and its fate.

// Metadata that survives recirculation.
const bit<8> KEPT = 1;

struct metadata_t {
    @field_list(KEPT) bit<8> pass;
    @field_list(KEPT) bit<32> next_slot;
    bit<16> group;
    bit<32> instance;  // whose packet it is, or 0. It needs no token, since it only picks among shortest paths
}

// Where a packet goes once its service has seen it.
const bit<8> NEXT_DROP = 0;
const bit<8> NEXT_ROUTE = 1;
const bit<8> NEXT_MULTICAST = 2;
const bit<8> NEXT_CONTROLLER = 3;
const bit<8> NEXT_NOT_ADMITTED = 4;

// Lets a packet have another pass if its instance has passes and share left, and counts both outcomes.
control Recirculation(in inc_t inc, inout metadata_t meta, inout verdict_t verdict) {
    bit<2> colour = V1MODEL_METER_COLOR_RED;
    bit<1> granted = 0;
    direct_meter<bit<2>>(MeterType.packets) share;
    direct_counter(CounterType.packets) passes_counter;

    action charge() {
        share.read(colour);
    }

    table shares {
        key = { inc.instance: exact @name("instance"); }
        actions = { charge; @defaultonly NoAction; }
        const default_action = NoAction;
        meters = share;
        size = MAX_INSTANCES;
    }

    action count_pass() {
        passes_counter.count();
    }

    table passes {
        key = {
            inc.instance: exact @name("instance");
            granted: exact @name("granted");
        }
        actions = { count_pass; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = passes_counter;
        size = MAX_INSTANCES * 2;
    }

    apply {
        if (meta.pass < MAX_PASSES) {
            shares.apply();
        }
        if (colour == V1MODEL_METER_COLOR_GREEN) {
            granted = 1;
            meta.pass = meta.pass + 1;
            meta.next_slot = verdict.next_slot;
            // A clone is the packet as it arrived. Egress recirculates it.
            clone_preserving_field_list(CloneType.I2E, LOOP_SESSION, KEPT);
        }
        passes.apply();
        verdict.again = granted == 1;
    }
}

control Tenants(inout headers_t hdr, inout metadata_t meta, out bit<8> next) {
    instance_t self = {0, 0, 0, 0, 0, 0, 0, meta.pass};
    verdict_t verdict = {REFUSE, 0, false, 0};
    bit<32> instance = hdr.inc.instance;
    bit<64> token = hdr.inc.token;
    bit<32> length = 0;
    bit<8> cells_log2 = 0;
    bit<32> summary_cell = 0;
    bit<48> owner = 0;
    bit<1> taking_traffic = 0;
    direct_counter(CounterType.packets) fates_counter;
    Memory() memory;
    Recirculation() recirculation;

    // An instance that is not `open` takes only the controller's packets.
    action admit(bit<8> service, bit<1> open, bit<32> slots, bit<32> home, bit<48> epoch, bit<16> group,
                 bit<8> member, bit<1> first, bit<1> last, bit<32> arg0, bit<32> arg1, bit<8> slot_bits) {
        self = {service, member, first, last, arg0, arg1, 0, meta.pass};
        taking_traffic = open;
        length = slots;
        cells_log2 = slot_bits;
        summary_cell = home;
        owner = epoch;
        meta.group = group;
    }

    // Written last and removed first.
    table admission {
        key = {
            instance: exact @name("instance");
            token: exact @name("token");
        }
        actions = { admit; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_INSTANCES;
    }

    action enable() { }

    // The shared contexts: the operations of each service that has a tenant here.
    table contexts {
        key = {
            self.service: exact @name("service");
            hdr.inc.op: exact @name("op");
        }
        actions = { enable; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_CONTEXTS;
    }

    action address_to(bit<32> ip, bit<16> port) {
        hdr.ipv4.dst = ip;
        hdr.udp.dst = port;
    }

    table peers {
        key = {
            instance: exact @name("instance");
            verdict.peer: exact @name("peer");
        }
        actions = { address_to; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_INSTANCES * MAX_PEERS;
    }

    action set_length(bit<16> udp_bytes) {
        hdr.udp.length = udp_bytes;
        hdr.ipv4.length = udp_bytes + 20;
    }

    action count_fate() {
        fates_counter.count();
    }

    table fates {
        key = {
            instance: exact @name("instance");
            verdict.fate: exact @name("fate");
        }
        actions = { count_fate; @defaultonly NoAction; }
        const default_action = NoAction;
        counters = fates_counter;
        size = MAX_INSTANCES * 6;
    }

    apply {
        next = NEXT_NOT_ADMITTED;
        bool maintenance = hdr.state.isValid();
        if (admission.apply().hit && (maintenance || taking_traffic == 1)) {
            next = NEXT_DROP;
            if (!maintenance && hdr.inc.origin_ip == 0) {
                hdr.inc.origin_ip = hdr.ipv4.src;
                hdr.inc.origin_port = hdr.udp.src;
            }
            bool enabled = contexts.apply().hit;
            if ((maintenance || enabled) && hdr.inc.slot < length) {
                memory.apply(hdr, self, owner, summary_cell, cells_log2, verdict);
            }
            // A service cannot pass its packet off as another instance's.
            hdr.inc.instance = instance;
            hdr.inc.token = token;

            if (maintenance) {
                next = verdict.fate == ANSWER ? NEXT_CONTROLLER : NEXT_DROP;
            } else {
                if (verdict.again) {
                    recirculation.apply(hdr.inc, meta, verdict);
                    if (!verdict.again && verdict.fate == ABSORB) {
                        hdr.inc.status = STATUS_BUSY;
                        verdict.fate = ANSWER;
                    }
                }
                hdr.ipv4.src = hdr.ipv4.dst;
                hdr.udp.src = INC_PORT;
                hdr.udp.checksum = 0;
                if (hdr.payload.large.isValid()) {
                    hdr.payload.small.setInvalid();
                    set_length(INC_UDP_LENGTH + INC_LARGE_BYTES);
                } else if (hdr.payload.small.isValid()) {
                    set_length(INC_UDP_LENGTH + INC_SMALL_BYTES);
                } else {
                    set_length(INC_UDP_LENGTH);
                }
                if (verdict.fate == ANSWER || verdict.fate == RELAY) {
                    hdr.inc.op = OP_REPLY;
                    address_to(hdr.inc.origin_ip, hdr.inc.origin_port);
                    hdr.ipv4.ttl = 64;
                    next = NEXT_ROUTE;
                } else if (verdict.fate == TO_PEER) {
                    if (peers.apply().hit) {
                        next = NEXT_ROUTE;
                    } else {
                        verdict.fate = REFUSE;
                    }
                } else if (verdict.fate == TO_MEMBERS && meta.group != 0) {
                    next = NEXT_MULTICAST;
                }
                fates.apply();
            }
        }
    }
}
