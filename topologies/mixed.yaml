# A leaf-spine of unlike switches: roomy programmable leaves, a small spine, and a fixed-function one.
switch-types:
  small: {rmt-stages: 12, sram: 11MB, p4v: [16], max-services: 2}
  fixed: {rmt-stages: 0, recirculation: 0%, services: [sharp]}
switches:
  spine1: {type: small, tier: core}
  spine2: {type: fixed, tier: core}
  leaf1: {tier: tor}
  leaf2: {tier: tor}
  leaf3: {tier: tor}
servers: [h1, h2, h3, h4, h5, h6]
links:
  - [leaf1, spine1]
  - [leaf2, spine1]
  - [leaf3, spine1]
  - [leaf1, spine2]
  - [leaf2, spine2]
  - [leaf3, spine2]
  - [h1, leaf1]
  - [h2, leaf1]
  - [h3, leaf2]
  - [h4, leaf2]
  - [h5, leaf3]
  - [h6, leaf3]
