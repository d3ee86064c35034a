const bit<8> OP_TAKE = 128;

// Each slot is a dispenser. It remembers its last request, so that a retransmission gets the same number.
control Tickets(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
                inout verdict_t verdict) {
    apply {
        if (record.extra != inc.request) {
            record.extra = inc.request;
            record.version = record.version + self.arg0;
        }
        inc.version = record.version;
        verdict.fate = ANSWER;
    }
}
