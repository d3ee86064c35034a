// The request-steering family: Harmonia and R2P2. Both choose, for each request, one of `arg0` servers,
// which are their peers. The reply to a steered request goes straight to the client.

// Harmonia. Peer 0 is the primary. The summary holds the last write number given out (`version`), the last
// one completed (`stamp`) and whose turn it is to serve a read (`size`). A slot holds its last write's number.
//
// The primary takes writes only in the order of their numbers, so a completion settles all before it.
control Harmonia(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
                 inout verdict_t verdict) {
    apply {
        if (inc.op == OP_GET) {
            // A backup that holds a newer write than this hands the read to the primary.
            inc.stamp = summary.stamp;
            if (NEWER(record.version, summary.stamp)) {
                send_to_peer(verdict, 0);
            } else {
                send_to_peer(verdict, summary.size);
                summary.size = (bit<32>)summary.size + 1 < self.arg0 ? summary.size + 1 : 0;
            }
        } else if (inc.op == OP_STORED) {
            if (NEWER(inc.stamp, summary.stamp)) {
                summary.stamp = inc.stamp;
            }
            // After a reset, the primary's answers bring the numbering up to date.
            if (NEWER(inc.stamp, summary.version)) {
                summary.version = inc.stamp;
            }
            verdict.fate = RELAY;
        } else {
            summary.version = summary.version + 1;
            record.version = summary.version;
            inc.stamp = summary.version;
            send_to_peer(verdict, 0);
        }
    }
}

// R2P2 keeps a 16-bit lane for each of up to eight servers: requests sent in `key`, finished in `value`.
#define LANE(lanes, server) ((bit<16>)((lanes) >> ((server) << 4)))

action set_lane(inout bit<128> lanes, in bit<8> server, in bit<16> count) {
    lanes = (lanes & ~(128w0xffff << (server << 4))) | ((bit<128>)count << (server << 4));
}

control Consider(in bit<8> server, in instance_t self, in record_t summary, inout bit<8> best,
                 inout bit<16> shortest) {
    apply {
        bit<16> queue = LANE(summary.key, server) - LANE(summary.value, server);
        if ((bit<32>)server < self.arg0 && queue < shortest) {
            best = server;
            shortest = queue;
        }
    }
}

// R2P2: join the shortest queue, of at most `arg1` requests. When all are full, the request waits by
// recirculating. Credits are running totals, so a lost or repeated one does no harm.
control R2p2(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
             inout verdict_t verdict) {
    Consider() consider;

    apply {
        if (inc.op == OP_CALL) {
            bit<8> best = 0;
            bit<16> shortest = 0xffff;
            consider.apply(0, self, summary, best, shortest);
            consider.apply(1, self, summary, best, shortest);
            consider.apply(2, self, summary, best, shortest);
            consider.apply(3, self, summary, best, shortest);
            consider.apply(4, self, summary, best, shortest);
            consider.apply(5, self, summary, best, shortest);
            consider.apply(6, self, summary, best, shortest);
            consider.apply(7, self, summary, best, shortest);
            if ((bit<32>)shortest < self.arg1) {
                bit<16> sent = LANE(summary.key, best) + 1;
                set_lane(summary.key, best, sent);
                inc.op = OP_WORK;
                inc.version = (bit<32>)sent;
                send_to_peer(verdict, best);
            } else {
                verdict.fate = ABSORB;
                verdict.again = true;
                verdict.next_slot = inc.slot;
            }
        } else if ((bit<32>)inc.member < self.arg0) {
            // `version` is the last request that the server has seen, and `stamp` how many it still holds.
            bit<16> seen = (bit<16>)inc.version;
            bit<16> finished = seen - (bit<16>)inc.stamp;
            bit<16> sent = LANE(summary.key, inc.member);
            bool behind = (int<16>)(seen - sent) > 0 || (inc.flags != 0 && (bit<32>)(sent - seen) > self.arg1);
            if (behind) {
                // Only a reset puts the switch out of step with a server.
                sent = seen;
                set_lane(summary.key, inc.member, sent);
            }
            if (behind || (int<16>)(finished - LANE(summary.value, inc.member)) > 0) {
                set_lane(summary.value, inc.member, finished);
            }
            // An idle server asks what was sent to it, so that it can write off what never came.
            inc.version = (bit<32>)sent;
            verdict.fate = inc.flags != 0 ? ANSWER : ABSORB;
        }
    }
}
