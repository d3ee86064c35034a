// Header stacks, unions, varbits, lookahead, parser errors and checksums. The first byte picks the case.

#include <core.p4>
#include <v1model.p4>

error { BadKind }

header first_t { bit<4> edit; bit<4> kind; }
header label_t { bit<1> last; bit<7> value; }
header short_t { bit<8> value; }
header long_t { bit<3> tag; bit<21> value; }
header options_t { bit<8> lead; varbit<40> data; }
header summed_t { bit<4> a; bit<12> b; bit<8> c; bit<16> sum; }
header report_t { bit<8> failure; bit<8> wrong_sum; bit<16> seen; bit<8> same; bit<16> length; bit<16> crc; }
header_union either_t { short_t short; long_t long; }

struct headers_t {
    report_t report;
    first_t first;
    label_t[4] labels;
    label_t[4] spare;
    either_t either;
    either_t[2] choices;
    options_t options;
    options_t options_copy;
    summed_t summed;
}

struct metadata_t { bit<16> seen; }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    value_set<bit<8>>(2) never_filled;

    state start {
        packet.extract(hdr.first);
        verify(hdr.first.kind != 9, error.BadKind);
        transition select(hdr.first.kind, hdr.first.edit) {
            (0 .. 2, _): labels;
            (3, _): either;
            (4, _): choices;
            (5 .. 6, _): options;
            (7, 0 &&& 1): skip;
            (7, _): peek;
            (8, _): summed;
            (10, _): spin;
        }
    }
    state labels {
        packet.extract(hdr.labels.next);
        meta.seen = meta.seen + (bit<16>)hdr.labels.last.value;
        transition select(hdr.labels.last.last) { 0: labels; 1: accept; }
    }
    state either {
        transition select(packet.lookahead<bit<3>>()) { 0 &&& 4: short; default: long; }
    }
    state short { packet.extract(hdr.either.short); transition accept; }
    state long { packet.extract(hdr.either.long); transition accept; }
    state choices {
        transition select(packet.lookahead<bit<2>>()) { 0: accept; 1: long_choice; default: short_choice; }
    }
    state short_choice { packet.extract(hdr.choices.next.short); transition choices; }
    state long_choice { packet.extract(hdr.choices.next.long); transition choices; }
    state options {
        bit<8> lead = packet.lookahead<bit<8>>();
        packet.extract(hdr.options, (bit<32>)lead[2:0] * 8 + (bit<32>)(lead[7:7] & lead[6:6] & lead[5:5]));
        transition accept;
    }
    state skip {
        bit<8> amount = packet.lookahead<bit<8>>();
        packet.advance((bit<32>)amount[3:0] * 4);
        transition accept;
    }
    state peek {
        meta.seen = (bit<16>)packet.lookahead<long_t>().value;
        transition select(meta.seen[7:0]) { never_filled: short; default: accept; }
    }
    state summed { packet.extract(hdr.summed); transition accept; }
    state spin {
        packet.advance(8);
        meta.seen = meta.seen + 1;
        transition spin;
    }
}

control Verify(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.summed.isValid(), {hdr.summed.a, hdr.summed.b, hdr.summed.c}, hdr.summed.sum,
                        HashAlgorithm.csum16);
    }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        std.egress_spec = 2;
        hdr.report = {0, (bit<8>)std.checksum_error, meta.seen, 0, 0, 0};
        if (std.parser_error == error.PacketTooShort) { hdr.report.failure = 1; }
        if (std.parser_error == error.NoMatch) { hdr.report.failure = 2; }
        if (std.parser_error == error.StackOutOfBounds) { hdr.report.failure = 3; }
        if (std.parser_error == error.HeaderTooShort) { hdr.report.failure = 4; }
        if (std.parser_error == error.ParserInvalidArgument) { hdr.report.failure = 5; }
        if (std.parser_error == error.BadKind) { hdr.report.failure = 6; }
        bit<4> edit = hdr.first.edit;
        if (hdr.labels[0].isValid()) {
            if (edit == 0) { hdr.labels.pop_front(1); }
            if (edit == 1) { hdr.labels.pop_front(3); }
            if (edit == 2) { hdr.labels.push_front(1); hdr.labels[0] = {0, 99}; }
            if (edit == 3) { hdr.labels.push_front(2); }
            if (edit == 4) { hdr.spare = hdr.labels; hdr.labels[0].setInvalid(); }
            if (edit == 5) { hdr.labels[2] = hdr.labels[1]; }
            if (edit == 6 && hdr.labels[1].isValid()) { hdr.report.same = (bit<8>)(bit<1>)(hdr.labels[0] == hdr.labels[1]); }
            if (edit >= 8 && hdr.labels[1].isValid()) {
                bit<2> index = (bit<2>)edit[0:0];
                hdr.labels[index].value = hdr.labels[index].value + 1;
            }
        }
        if (hdr.either.isValid()) {
            hdr.report.same = 0x10;
            if (edit[0:0] == 1) { hdr.either.short = {0x55}; }
            if (edit[1:1] == 1) { hdr.choices[1] = hdr.either; }
        }
        if (hdr.first.isValid() && hdr.first.kind == 4) {
            if (edit == 0) { hdr.choices.pop_front(1); }
            if (edit == 1) { hdr.choices[0].long = {1, 2}; }
        }
        if (hdr.options.isValid() && edit[0:0] == 1) {
            hdr.options_copy = hdr.options;
            if (edit[1:1] == 1) { hdr.options.setInvalid(); }
        }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply { hdr.report.length = (bit<16>)std.packet_length; }
}

control Update(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum_with_payload(hdr.summed.isValid(), {hdr.summed.a, hdr.summed.b, 8w7}, hdr.summed.sum,
                                     HashAlgorithm.csum16);
        update_checksum(true, {hdr.first.kind, hdr.options.lead, hdr.options.data, hdr.labels[1].value},
                        hdr.report.crc, HashAlgorithm.crc16);
    }
}

control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Verify(), In(), Out(), Update(), Deparse()) main;
