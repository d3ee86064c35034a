// Tenant memory: one pool of records, handed out in pages.
//
// A cell carries the epoch of the instance that wrote it and reads as zeros to anyone else, so a page is
// clean for each new owner without being wiped. A reset works the same way: the summary cell counts
// resets, and cells written under an older count read as zeros.

const bit<32> POOL_CELLS = MAX_PAGES << PAGE_BITS;

struct cell_t {
    bit<48> epoch;
    bit<16> resets;
    bit<32> used;  // in the summary cell: how many records have been written
    bit<400> record;
}

action unpack_cell(in bit<496> bits, out cell_t cell) {
    cell = {bits[495:448], bits[447:432], bits[431:400], bits[399:0]};
}

action unpack_record(in bit<400> bits, out record_t record) {
    record = {bits[399:272], bits[271:144], bits[143:80], bits[79:48], bits[47:16], bits[15:8], bits[7:0]};
}

#define PACKED_CELL(c) (c.epoch ++ c.resets ++ c.used ++ c.record)
#define PACKED_RECORD(r) (r.key ++ r.value ++ r.extra ++ r.version ++ r.stamp ++ r.size ++ r.flags)

// Runs one admitted packet against its instance's records: the controller's maintenance, or the service.
control Memory(inout headers_t hdr, inout instance_t self, in bit<48> epoch, in bit<32> home,
               inout verdict_t verdict) {
    // Only ingress touches it, and BMv2 runs ingress one packet at a time.
    register<bit<496>>(POOL_CELLS) pool;
    Services() services;

    // The first cell of an instance's first page is its summary, so slots start one further on.
    bit<32> position = hdr.inc.slot + 1;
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
                own = {epoch, 0, 0, 0};
            }
            pool.read(bits, address);
            unpack_cell(bits, cell);
            bool fresh = cell.epoch != epoch || cell.resets != own.resets;
            if (fresh) {
                cell = {epoch, own.resets, 0, 0};
            }

            if (!hdr.state.isValid()) {
                record_t summary;
                record_t record;
                unpack_record(own.record, summary);
                unpack_record(cell.record, record);
                self.resets = own.resets;
                services.apply(hdr.inc, self, summary, record, verdict);
                own.record = PACKED_RECORD(summary);
                cell.record = PACKED_RECORD(record);
            } else {
                if (hdr.inc.op == OP_LOAD) {
                    cell.record = hdr.state.record;
                } else if (hdr.inc.op == OP_RESET) {
                    own = {epoch, own.resets + 1, 0, 0};
                    cell.record = 0;
                }
                hdr.state.used = own.used;
                hdr.state.record = hdr.inc.flags == 0 ? cell.record : own.record;
                verdict.fate = ANSWER;
            }

            if (!fresh || cell.record != 0) {
                own.used = own.used + (bit<32>)(bit<1>)fresh;
                pool.write(address, PACKED_CELL(cell));
            }
            pool.write(home, PACKED_CELL(own));
        }
    }
}
