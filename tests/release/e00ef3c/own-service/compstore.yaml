templates:
  sequencer: {implementations: [tickets]}
services:
  tickets:
    rmt-stages: 2(shareable)
    sram: 250kB
    servers-kept: 0%
    parameters: {step: 1}
