# hire run training.yaml --topology leaf-spine:1,1,8 --bandwidth 2Mbit
# To train without the switch's help, delete the line of `sharp`.
name: training
composites:
  workers:
    template: server
    implementations:
      server:
        containers: 8
        spread: server
        command: [python, train.py]
  gradients:
    template: aggregator
    implementations:
      sharp: {locality: tor}
      server: {algorithm: ring}
connections:
  - [workers, gradients]
