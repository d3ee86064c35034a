# The release's public names. Their parameters, flags and keys are in expected/.
modules:
  hire: [BareSwitch, HireError, InputError, LiveCluster, NoAnswerError, SimConfig, bare_switch, composite, connect,
    live_cluster, load_result, open_composite, plan, request, simulate]
  hire.policies: [Cluster, Composite, Copy, Decisions, Ended, Flavor, Group, Job, Placement]
  hire.services: [Client, Driver, Layout, Op, Packet, Part, Server, Status]
  hire.mininet: [Bmv2Switch, BuiltinSwitch, HireController, controllers, switches]
  hire.layers: [Inc]
constructed: [Copy, Decisions, Ended, Placement, Packet, Part, Bmv2Switch, BuiltinSwitch, HireController]
classes:
  LiveCluster: [submit, check, cancel, request, status, rounds, explain, metrics, dump, reset, entries, drain, open,
    kill_controller, start_controller, testbed]
  BareSwitch: [device_id, cpu_port, write, read, send, expect, collect, expect_nothing]
  Job: [groups, tenant]
  Composite: [flavors]
  Flavor: [composite, groups, inc]
  Group: [arrival, count, dead, demand, duration, flavor, job, profile, service, undecided, unplaced]
  Decisions: [choices, placements, fallbacks, restarts, think_ms, backoff_ms, wake_at, copies]
  Placement: [group, machines]
  Copy: [group, original, server]
  Ended: [group, machines, start, end, finished]
  Driver: [number, source, control, ops, parts, client, program, server_program]
  Layout: [switches, servers, parameters]
  Part: [peers, members, member, first, last, arg0, arg1]
  Client: [exchange, implementation, server_traffic, close]
  Server: [handle, reply, send]
  Packet: [_replace, pack, unpack]
handed:
  cluster: [fits, fits_switch, switches_fit, server_free, switch_free, server_loads, losses, topology]
  topology: [distances, racks, tiers]
  profile: [exerts, slowdown]
live:
  store: [get, put, compare_and_set, add, swap, implementation, sent, retransmitted, server_traffic, close]
  aggregator: [allreduce, reduce, workers]
  balancer: [call]
  binding: [switches, servers, slots, parameters]
  testbed: [set_switch, set_host, set_link, crash_tasks, impair, run, transport]
  transport: [send, receive, close]
policies: [hire, hire-plus, hire-simple, k8, k8-timeout, yarn, yarn-timeout, sparrow, sparrow-timeout, coco, flow-time,
  least-loaded]
services: [netcache, distcache, incbricks, netchain, harmonia, r2p2, sharp, daiet, hovercraft]
commands: [hire, hire demo, hire doctor, hire plan, hire sim, hire sweep, hire report, hire profile, hire up, hire down,
  hire submit, hire cancel, hire status, hire explain, hire drain, hire dump, hire reset, hire exec, hire shell,
  hire prompt, hire fault, hire replay, hire build, hire workload, hire workload analyze, hire workload fit,
  hire workload generate]
# Called in this order, after POST /v1/requests, and before GET /metrics, PUT of a drain and POST /v1/stop.
routes:
  - GET /v1/requests/shop?wait=120s
  - GET /v1/requests/nobody
  - GET /v1/requests/shop/explanation
  - GET /v1/requests/shop/composites/locks/state
  - DELETE /v1/requests/shop/composites/locks/state
  - GET /v1/status?wait=120s
  - GET /v1/status?quick
  - GET /v1/rounds
  - GET /v1/network
  - GET /v1/switches/s1/entries
  - DELETE /v1/requests/calls
  - DELETE /v1/switches/s3/drain
tables:
  jobs: [job, high_priority, arrival_ms, end_ms, state, reason, fully_placed, tasks, composites, served, tenant, server_ms, alone_ms]
  composites: [job, composite, service, arrival_ms, switch_tasks, switch_ms, served, given_up]
  groups: [job, group, flavor, on_switches, dead, arrival_ms, duration_ms, tasks, started, killed, latency_ms, detour, links, hops, copies, lost, run_ms, slowdown]
  samples: [time_ms, pending_jobs, server_cpu, server_mem, switch_stages, switch_sram, switch_recirculation, active_stages, active_sram, active_recirculation, jain_tenants]
  rounds: [time_ms, pending_jobs, placed, think_ms, wall_ms, solver_ms]
