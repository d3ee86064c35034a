# The paper's figures at its scale, in a night on eight cores: fewer values of mu, and fewer hours.
version: 1
policies: [hire, hire-plus, hire-simple, coco, k8, k8-timeout, sparrow, sparrow-timeout, yarn, yarn-timeout]
mu: [0.05, 0.2, 0.4, 0.6, 0.8, 1]
seeds: [0, 1, 2]
switches: [homogeneous, random2]
topology: fat-tree:26
preset: paper
start: 23h
duration: 7h
warm-up: 1h
