// Written by wire_p4.py from wire.py. Change that, and run `make p4`.

const bit<16> ETHERTYPE_PROBE = 0x88b5;
const bit<16> ETHERTYPE_MAINTENANCE = 0x88b6;
const bit<16> INC_PORT = 18505;
const bit<16> INC_HEADER_BYTES = 76;
const bit<16> INC_SMALL_BYTES = 128;
const bit<16> INC_LARGE_BYTES = 1024;
const bit<32> NO_VERSION = 0xffffffff;
const bit<8> OP_GET = 1;
const bit<8> OP_PUT = 2;
const bit<8> OP_PUT_IF = 3;
const bit<8> OP_ADD = 4;
const bit<8> OP_SWAP = 5;
const bit<8> OP_FETCHED = 6;
const bit<8> OP_STORED = 7;
const bit<8> OP_REPLICATE = 8;
const bit<8> OP_APPEND = 16;
const bit<8> OP_ACK = 17;
const bit<8> OP_COMMIT = 18;
const bit<8> OP_CONTRIBUTE = 32;
const bit<8> OP_RESULT = 33;
const bit<8> OP_PEEK = 34;
const bit<8> OP_PAIR = 35;
const bit<8> OP_END = 36;
const bit<8> OP_FLUSH = 37;
const bit<8> OP_CALL = 48;
const bit<8> OP_WORK = 49;
const bit<8> OP_CREDIT = 50;
const bit<8> OP_REPLY = 64;
const bit<8> OP_DUMP = 112;
const bit<8> OP_LOAD = 113;
const bit<8> OP_RESET = 114;
const bit<8> STATUS_OK = 0;
const bit<8> STATUS_CONFLICT = 1;
const bit<8> STATUS_OCCUPIED = 2;
const bit<8> STATUS_BUSY = 3;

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
    bit<8> size;  // bytes of `value` in use: at most 16
    bit<32> slot;  // which of the instance's records the packet concerns
    bit<32> version;
    bit<32> stamp;
    bit<128> key;
    bit<128> value;
}

header inc_small_t {
    bit<1024> data;
}

header inc_large_t {
    bit<2048> data0;
    bit<2048> data1;
    bit<2048> data2;
    bit<2048> data3;
}

struct record_t {
    bit<128> key;
    bit<128> value;
    bit<64> extra;
    bit<32> version;
    bit<32> stamp;
    bit<8> size;
    bit<8> flags;
}

#define PACKED_RECORD(r) (r.key ++ r.value ++ r.extra ++ r.version ++ r.stamp ++ r.size ++ r.flags)

action unpack_record(in bit<400> bits, out record_t record) {
    record = {bits[399:272], bits[271:144], bits[143:80], bits[79:48], bits[47:16], bits[15:8], bits[7:0]};
}
