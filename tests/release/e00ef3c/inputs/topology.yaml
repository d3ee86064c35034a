version: 1
server: {cpu: 16, mem: 64GB}
switch-types:
  small:
    rmt-stages: 30
    sram: 12MB
    recirculation: 25%
    services: [netchain, sharp]
    max-services: 2
    p4v: [16]
    page-size: 500kB
    max-instances: 8
    packet-rate: 5000
switches:
  left: {tier: tor}
  right: {type: small, tier: tor}
  top: {type: small, tier: core}
servers: [a, b, c, d]
links: [[a, left], [b, left], [c, right], [d, right], [left, top], [right, top]]
