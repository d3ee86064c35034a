# Every figure in five minutes on two cores: 128 servers, and a twentieth of a busy hour's jobs.
version: 1
policies: [hire, hire-plus, hire-simple, coco, k8, k8-timeout, sparrow, sparrow-timeout, yarn, yarn-timeout]
mu: [0.25, 0.5, 1]
seeds: [0, 1, 2]
switches: [homogeneous, random2]
topology: fat-tree:8
preset: paper
load: 0.05
start: 27h
duration: 12m
warm-up: 2m
