// Every size of the resident program. `program.py` reads these constants, so they stand only here.

// What one switch can hold. A switch type may promise no more.
const bit<32> MAX_INSTANCES = 64;
const bit<32> MAX_PAGES = 512;
const bit<32> MAX_ROUTES = 2048;
const bit<32> MAX_INSTANCE_ROUTES = 4096;
const bit<32> MAX_PORTS = 254;
const bit<32> MAX_CONTEXTS = 512;

// What one instance can have on one switch.
const bit<32> MAX_PEERS = 64;
const bit<32> MAX_MEMBERS = 32;
const bit<32> MAX_PINS = 32;

// A page holds 2^PAGE_BITS records, whatever number of bytes the switch type says it stands for.
const bit<8> PAGE_BITS = 6;

// Recirculations that one packet can cause.
const bit<8> MAX_PASSES = 32;

// Misses of one key after which a cache reports it as hot.
const bit<8> HOT_AFTER = 8;

const bit<9> CPU_PORT = 255;
const bit<32> LOOP_SESSION = 1;
