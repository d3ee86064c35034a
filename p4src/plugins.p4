// `hire build` replaces this file with one that applies the controls of the installed services.
control Plugins(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
                inout verdict_t verdict, inout inc_payload_t payload, inout inc_payload_t held) {
    apply { }
}
