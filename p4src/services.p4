// Hands a packet to its instance's service.

#include "cache.p4"
#include "chain.p4"
#include "gather.p4"
#include "steering.p4"
#include "plugins.p4"

const bit<8> SERVICE_NETCACHE = 1;
const bit<8> SERVICE_DISTCACHE = 2;
const bit<8> SERVICE_INCBRICKS = 3;
const bit<8> SERVICE_NETCHAIN = 4;
const bit<8> SERVICE_HARMONIA = 5;
const bit<8> SERVICE_R2P2 = 6;
const bit<8> SERVICE_SHARP = 7;
const bit<8> SERVICE_DAIET = 8;
const bit<8> SERVICE_HOVERCRAFT = 9;

control Services(inout inc_t inc, in instance_t self, inout record_t summary, inout record_t record,
                 inout verdict_t verdict, inout inc_payload_t payload, inout inc_payload_t held) {
    Cache() cache;

    apply {
        if (self.service <= SERVICE_INCBRICKS) {
            cache.apply(inc, self, summary, record, verdict, payload, held);
        } else if (self.service == SERVICE_NETCHAIN) {
            Chain.apply(inc, self, summary, record, verdict, payload, held);
        } else if (self.service == SERVICE_HARMONIA) {
            Harmonia.apply(inc, self, summary, record, verdict);
        } else if (self.service == SERVICE_R2P2) {
            R2p2.apply(inc, self, summary, record, verdict);
        } else if (self.service == SERVICE_SHARP) {
            Sharp.apply(inc, self, summary, record, verdict, payload, held);
        } else if (self.service == SERVICE_DAIET) {
            Daiet.apply(inc, self, summary, record, verdict);
        } else if (self.service == SERVICE_HOVERCRAFT) {
            Hovercraft.apply(inc, self, summary, record, verdict);
        } else {
            Plugins.apply(inc, self, summary, record, verdict, payload, held);
        }
    }
}
