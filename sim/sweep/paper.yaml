# The paper's 1,080 runs, on the built-in workload. For the real trace, copy this file and add
# trace: [batch_task.tar.gz, container_meta.tar.gz]
version: 1
policies: [hire, hire-simple, coco, k8, k8-timeout, sparrow, sparrow-timeout, yarn, yarn-timeout]
mu: {from: 0.05, to: 1, step: 0.05}
seeds: [0, 1, 2]
switches: [homogeneous, random2]
topology: fat-tree:26
preset: paper
start: 0
duration: 36h
warm-up: 24h
