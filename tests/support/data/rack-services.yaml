# A cache and a chain of three, both on rack switches only.
name: shop
priority: high
composites:
  web:
    template: server
    implementations:
      server: {containers: 4, cpu: 2, mem: 4GB}
  cache:
    template: cache
    implementations:
      netcache: {switches: 1, sram: 6MB, locality: tor}
      server: {containers: 2, cpu: 4, mem: 16GB}
  locks:
    template: coordinator
    implementations:
      netchain: {p4v: 14, tp: 50MQPS, ft: 2, locality: tor}
      server: {containers: 6, cpu: 16, mem: 32GB}
connections: [[web, cache], [web, locks]]
