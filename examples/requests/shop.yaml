# Web servers with a cache and a lock service. The scheduler picks one implementation of each composite.
name: shop
tenant: retail
composites:
  web:
    template: server
    implementations:
      server: {containers: 4, cpu: 2, mem: 4GB}
  cache:
    template: cache
    implementations:
      netcache: {sram: 8MB, locality: tor}
      server: {containers: 2, cpu: 4, mem: 16GB}
  locks:
    template: coordinator
    implementations:
      netchain: {ft: 2, tp: 100MQPS}
      server: {containers: 3, cpu: 8, mem: 8GB}
connections:
  - [web, cache]
  - [web, locks]
