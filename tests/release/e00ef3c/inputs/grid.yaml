version: 1
policies: [yarn]
mu: {from: 0.5, to: 0.5, step: 0.1}
seeds: [3]
switches: [random2]
topology: fat-tree:4
preset: paper
equal-terms: true
load: 0.02
start: 27h
duration: 3m
warm-up: 10s
