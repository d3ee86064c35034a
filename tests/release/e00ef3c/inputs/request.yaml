version: 1
name: shop
tenant: retail
priority: high
duration: 36500d
composites:
  web:
    template: server
    profile: redis
    implementations:
      server: {containers: 4, cpu: 2, mem: 4GB}
  cache:
    template: cache
    implementations:
      netcache: {sram: 2MiB, locality: tor, p4v: 16, rmt-stages: 2, recirculation: 0.5%, switches: 1}
  locks:
    template: coordinator
    implementations:
      netchain: {ft: 2, tp: 50MQPS}
  sums:
    template: aggregator
    workers: 2
    implementations: [sharp]
connections:
  - [web, cache]
  - [web, locks]
