// Operators, casts, hashes and registers. Each result has its own field in the output.

#include <core.p4>
#include <v1model.p4>

header input_t { bit<8> a; bit<8> b; int<8> x; int<8> y; bit<5> n; int<11> z; bit<128> wide; }

header results_t {
    bit<8> sum; bit<8> difference; bit<8> product; bit<8> negated; bit<8> bitwise;
    bit<8> saturated_sum; bit<8> saturated_difference; bit<8> left; bit<8> right;
    int<8> signed_sum; int<8> signed_product; int<8> signed_saturated_sum; int<8> signed_saturated_difference;
    int<8> signed_left; int<8> signed_right; int<16> widened; int<8> narrowed; bit<16> reinterpreted;
    bit<8> comparisons; bit<8> branch; bit<8> looped; bit<128> wide; bit<32> shuffled;
}

header hashes_t {
    bit<16> crc16; bit<32> crc32; bit<16> custom16; bit<32> custom32; bit<16> csum16; bit<16> xor16;
    bit<64> identity; bit<8> ranged;
}

header memory_t { bit<136> before; int<8> signed_before; }

struct headers_t { input_t input; results_t results; hashes_t hashes; memory_t memory; }
struct metadata_t { }

#define BIT(condition) ((bit<1>)(condition))
#define PAIR(i) in_.wide[i:i] ++ in_.wide[127 - i:127 - i]
#define PAIRS(i) PAIR(i) ++ PAIR((i + 1)) ++ PAIR((i + 2)) ++ PAIR((i + 3))

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    state start { packet.extract(hdr.input); transition accept; }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    register<bit<136>>(20) wide_cells;
    register<int<8>>(4) signed_cells;
    input_t in_ = hdr.input;

    action branch() {
        if (in_.a > in_.b) {
            hdr.results.branch = 1;
            if (in_.x < 0) { hdr.results.branch = 2; }
        } else if (in_.a == in_.b) {
            hdr.results.branch = 3;
        } else {
            hdr.results.branch = in_.y > in_.x ? 8w4 : 8w5;
        }
    }

    action loop() {
        for (bit<5> i = 0; i < in_.n; i = i + 1) {
            hdr.results.looped = hdr.results.looped + (bit<8>)i;
        }
    }

    apply {
        if (!hdr.input.isValid()) { mark_to_drop(std); exit; }
        std.egress_spec = 3;
        hdr.results = {
            in_.a + in_.b, in_.a - in_.b, in_.a * in_.b, -in_.a, (~in_.a & in_.b) ^ (in_.a | 3),
            in_.a |+| in_.b, in_.a |-| in_.b, in_.a << in_.n, in_.a >> in_.n,
            in_.x + in_.y, in_.x * in_.y - 3, in_.x |+| in_.y, in_.x |-| in_.y,
            in_.x << in_.n[2:0], in_.x >> in_.n, (int<16>)in_.z, (int<8>)in_.z, (bit<16>)(bit<11>)in_.z,
            BIT(in_.a < in_.b) ++ BIT(in_.a >= in_.b) ++ BIT(in_.x < in_.y) ++ BIT(in_.x >= -1) ++ BIT(in_.z <= 0)
                ++ BIT(in_.x != in_.y) ++ BIT((int<8>)in_.a > in_.x) ++ BIT(!(in_.a == 0 || in_.b != 0 && in_.n > 3)),
            0, 0, (in_.wide << in_.a) + in_.wide * (bit<128>)in_.b,
            PAIRS(0) ++ PAIRS(4) ++ PAIRS(8) ++ PAIRS(12)
        };
        hdr.results.wide[70:63] = in_.b;
        branch();
        loop();

        hdr.hashes.setValid();
        hash(hdr.hashes.crc16, HashAlgorithm.crc16, 16w0, {in_.a, in_.wide}, 32w65536);
        hash(hdr.hashes.crc32, HashAlgorithm.crc32, 32w0, {in_.n, in_.x, 3w5, in_.z}, 64w0x100000000);
        hash(hdr.hashes.custom16, HashAlgorithm.crc16_custom, 16w0, {in_.n}, 32w65536);
        hash(hdr.hashes.custom32, HashAlgorithm.crc32_custom, 32w7, {in_.wide}, 32w1000003);
        hash(hdr.hashes.csum16, HashAlgorithm.csum16, 16w0, {in_.a, in_.b, in_.x}, 32w65536);
        hash(hdr.hashes.xor16, HashAlgorithm.xor16, 16w0, {in_.wide, in_.a}, 32w65536);
        hash(hdr.hashes.identity, HashAlgorithm.identity, 64w0, {in_.n, in_.wide}, 64w0xffffffffffffffff);
        hash(hdr.hashes.ranged, HashAlgorithm.crc32, in_.a, {in_.wide}, in_.n);

        hdr.memory = {1, 0};
        wide_cells.read(hdr.memory.before, (bit<32>)in_.n);
        wide_cells.write((bit<32>)in_.n, in_.a == 0 ? 0 : hdr.memory.before + (in_.wide ++ in_.a));
        signed_cells.read(hdr.memory.signed_before, (bit<32>)in_.b[1:0]);
        signed_cells.write((bit<32>)in_.b[1:0], hdr.memory.signed_before + in_.x);
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) { apply { } }
control Nothing(inout headers_t hdr, inout metadata_t meta) { apply { } }
control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), Nothing(), In(), Out(), Nothing(), Deparse()) main;
