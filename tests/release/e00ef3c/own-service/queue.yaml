name: queue
composites:
  numbers:
    template: sequencer
    implementations:
      tickets: {step: 10}
      server: {containers: 1}
