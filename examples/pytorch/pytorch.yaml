# hire run pytorch.yaml --topology single
name: pytorch
composites:
  workers:
    template: server
    implementations:
      server:
        containers: 4
        spread: server
        mem: 2GB
        command: [python, train.py]
  gradients:
    template: aggregator
    implementations:
      sharp: {locality: tor}
      server: {algorithm: ring}
connections:
  - [workers, gradients]
