# The built-in CompStore. docs/compstore.md explains each key.
# Shared stages and the figures under `range` are those of the published evaluation.
version: 1

templates:
  server: {implementations: []}
  cache: {implementations: [netcache, distcache, incbricks]}
  coordinator: {implementations: [netchain], server: {containers: 3}}
  aggregator: {implementations: [sharp, daiet]}
  replicator: {implementations: [harmonia, hovercraft], server: {containers: 3}}
  load-balancer: {implementations: [r2p2], server: {containers: 4}}

services:
  sharp:
    shape: tree
    fan-in: 32
    sram: 1MB
    servers-kept: 0%
    full-load: 1BQPS
    range: {sram: [1MB, 7MB]}
    traffic: {pattern: allreduce, window: 50%}
  daiet:
    shape: tree
    fan-in: 32
    rmt-stages: 18(shareable) + 1
    sram: 10MB
    recirculation: 10%
    servers-kept: 50%
    full-load: 1BQPS
    traffic: {pattern: shuffle, absorbs: 80%, recirculates: 20%}
  incbricks:
    shape: front
    rmt-stages: 4
    sram: 3MB
    recirculation: 40%
    servers-kept: 50%
    full-load: 1BQPS
    range: {rmt-stages: [4, 7], sram: [3MB, 11MB]}
    traffic: {pattern: requests, absorbs: 75%}
  netcache: &cache
    shape: front
    rmt-stages: 8(shareable)
    sram: 6MB
    servers-kept: 50%
    full-load: 2BQPS
    range: {rmt-stages: [0, 7], sram: [6MB, 11MB], recirculation: [0%, 9%]}
    traffic: {pattern: requests, absorbs: 75%}
  distcache:
    <<: *cache
    shape: mesh
    switches: 4
  netchain:
    shape: chain
    replicas: majority
    switches: 3
    rmt-stages: 8(shareable)
    sram: 6MB
    servers-kept: 0%
    full-load: 2BQPS
    range: {rmt-stages: [0, 8], sram: [6MB, 11MB], recirculation: [0%, 10%]}
    traffic: {pattern: requests, absorbs: 100%}
  harmonia:
    replicas: one
    rmt-stages: 3(shareable) + 1
    sram: 768kB
    full-load: 1BQPS
    range: {rmt-stages: [1, 3], sram: [768kB, 2047kB]}
    traffic: {pattern: requests}
  hovercraft:
    replicas: majority
    rmt-stages: 18(shareable) + 1
    sram: 1kB
    full-load: 1BQPS
    range: {rmt-stages: [1, 18], sram: [1kB, 128kB], recirculation: [0%, 10%]}
    traffic: {pattern: requests}
  r2p2:
    fan-in: 8
    parameters: {bound: 2}
    rmt-stages: 1
    sram: 1kB
    full-load: 1BQPS
    range: {rmt-stages: [1, 47], sram: [1kB, 63kB], recirculation: [0%, 30%]}
    traffic: {pattern: requests}
