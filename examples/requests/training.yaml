# Four workers that sum their gradients, for ten minutes.
name: training
tenant: research
priority: high
duration: 10m
composites:
  workers:
    template: server
    implementations:
      server: {containers: 4, cpu: 16, mem: 32GB}
  gradients:
    template: aggregator
    implementations:
      sharp: {switches: 3}
      server: {containers: 1, cpu: 8, mem: 16GB}
connections:
  - [workers, gradients]
