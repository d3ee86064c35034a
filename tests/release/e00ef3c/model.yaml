version: 1
source: Fitted to 30 jobs of contended.csv
arrivals:
  jobs-per-hour:
  - [1830]
  surge-every: 60s
  pause: {0: 0.544, 7.7: 0.756, 65.4: 1.01, 84.6: 1.25, 100: 1.57}
  burst-jobs: {0: 1, 92.59: 1, 100: 2}
  burst-gap-s: {0: 1, 100: 1}
  burst-spacing-s: {0: 2, 100: 2}
jobs:
  groups: {0: 1, 100: 3}
  tasks: {0: 1, 100: 16}
  most-tasks: 31
  same-duration: 0.27
  parents: {0: 1, 100: 1}
classes:
- from-tasks: 1
  duration-s: {0: 24, 63.8: 120, 100: 195}
  shapes:
  - [8, 8GB, 22]
  - [32, 8GB, 20.3]
  - [8, 64GB, 28.8]
  - [4, 8GB, 16.9]
  - [32, 64GB, 11.9]
