// Tenant memory: one pool of records, handed out in pages.
//
// A cell carries the epoch of the instance that wrote it and reads as zeros to anyone else, so a page is
// clean for each new owner without being wiped. A reset works the same way: the summary cell counts
// resets, and cells written under an older count read as zeros.
//
// Payloads lie in a second register, at their record's address. A cell says whether it has one, so the epoch
// guards that too. A large payload fills four addresses, and its instance's slots lie that far apart.

const bit<32> POOL_CELLS = MAX_PAGES << PAGE_BITS;
const bit<8> CELL_SMALL = 1;
const bit<8> CELL_LARGE = 2;
const bit<8> LARGE_SLOT_BITS = 2;

struct cell_t {
    bit<48> epoch;
    bit<16> resets;
    bit<24> used;  // in the summary cell: how many records have been written
    bit<8> payload;  // CELL_SMALL, CELL_LARGE, or 0 for none
    bit<400> record;
}

action unpack_cell(in bit<496> bits, out cell_t cell) {
    cell = {bits[495:448], bits[447:432], bits[431:408], bits[407:400], bits[399:0]};
}

#define PACKED_CELL(c) (c.epoch ++ c.resets ++ c.used ++ c.payload ++ c.record)

// Runs one admitted packet against its instance's records: the controller's maintenance, or the service.
control Memory(inout headers_t hdr, inout instance_t self, in bit<48> epoch, in bit<32> home,
               in bit<8> slot_bits, inout verdict_t verdict) {
    // Only ingress touches them, and BMv2 runs ingress one packet at a time.
    register<bit<496>>(POOL_CELLS) pool;
    register<bit<2048>>(POOL_CELLS) payloads;
    Services() services;

    // The first slot's worth of an instance's first page is its summary, so slots start one further on.
    bit<32> position = (hdr.inc.slot + 1) << slot_bits;
    bit<32> address = 0;

    action map_page(bit<16> page) {
        address = ((bit<32>)page << PAGE_BITS) | (position & ((32w1 << PAGE_BITS) - 1));
    }

    table pages {
        key = {
            hdr.inc.instance: exact @name("instance");
            position >> PAGE_BITS: exact @name("index");
        }
        actions = { map_page; @defaultonly NoAction; }
        const default_action = NoAction;
        size = MAX_PAGES;
    }

    apply {
        if (pages.apply().hit) {
            bit<496> bits;
            cell_t own;
            cell_t cell;
            pool.read(bits, home);
            unpack_cell(bits, own);
            if (own.epoch != epoch) {
                own = {epoch, 0, 0, 0, 0};
            }
            pool.read(bits, address);
            unpack_cell(bits, cell);
            bool fresh = cell.epoch != epoch || cell.resets != own.resets;
            if (fresh) {
                cell = {epoch, own.resets, 0, 0, 0};
            }
            bool came_large = hdr.payload.large.isValid();
            inc_payload_t held;
            if (cell.payload == CELL_SMALL) {
                bit<2048> data;
                payloads.read(data, address);
                held.small = {(bit<1024>)data};
            } else if (cell.payload == CELL_LARGE) {
                held.large.setValid();
                payloads.read(held.large.data0, address);
                payloads.read(held.large.data1, address + 1);
                payloads.read(held.large.data2, address + 2);
                payloads.read(held.large.data3, address + 3);
            }

            if (!hdr.state.isValid()) {
                record_t summary;
                record_t record;
                unpack_record(own.record, summary);
                unpack_record(cell.record, record);
                self.resets = own.resets;
                services.apply(hdr.inc, self, summary, record, verdict, hdr.payload, held);
                own.record = PACKED_RECORD(summary);
                cell.record = PACKED_RECORD(record);
            } else {
                if (hdr.inc.op == OP_LOAD) {
                    cell.record = hdr.state.record;
                    held = hdr.payload;
                } else if (hdr.inc.op == OP_RESET) {
                    own = {epoch, own.resets + 1, 0, 0, 0};
                    cell.record = 0;
                } else if (hdr.inc.flags == 0) {
                    hdr.payload = held;
                }
                hdr.state.used = (bit<32>)own.used;
                hdr.state.record = hdr.inc.flags == 0 ? cell.record : own.record;
                verdict.fate = ANSWER;
            }

            // BMv2 corrupts its heap if a packet grows by more than 512 bytes.
            if (hdr.payload.large.isValid() && !came_large) {
                hdr.payload.large.setInvalid();
                verdict.fate = REFUSE;
            }

            cell.payload = 0;
            // In a narrower slot, a large payload would spill into the next tenant's page.
            if (held.large.isValid() && slot_bits == LARGE_SLOT_BITS) {
                cell.payload = CELL_LARGE;
                payloads.write(address, held.large.data0);
                payloads.write(address + 1, held.large.data1);
                payloads.write(address + 2, held.large.data2);
                payloads.write(address + 3, held.large.data3);
            } else if (held.small.isValid()) {
                cell.payload = CELL_SMALL;
                payloads.write(address, (bit<2048>)held.small.data);
            }
            if (!fresh || cell.record != 0 || cell.payload != 0) {
                own.used = own.used + (bit<24>)(bit<1>)fresh;
                pool.write(address, PACKED_CELL(cell));
            }
            pool.write(home, PACKED_CELL(own));
        }
    }
}
