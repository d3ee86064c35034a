version: 1
templates:
  meter: {implementations: [sketch], server: {containers: 4, cpu: 2, mem: 3GB}}
services:
  sketch:
    rmt-stages: 2(shareable) + 1
    sram: 1MB
    recirculation: 2%
    shape: chain
    switches: 2
    fan-in: 8
    range: {sram: [1MB, 5MB]}
    full-load: 100MQPS
    servers-kept: 50%
    p4v: [16]
    parameters: {depth: 3}
switch-types:
  default: {rmt-stages: 20}
