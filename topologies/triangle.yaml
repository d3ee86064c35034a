# Three racks in a ring: the smallest cluster that holds a chain which survives two failures.
switches:
  s1: {tier: tor}
  s2: {tier: tor}
  s3: {tier: tor}
servers: [h1, h2, h3, h4, h5, h6]
links:
  - [s1, s2]
  - [s2, s3]
  - [s3, s1]
  - [h1, s1]
  - [h2, s1]
  - [h3, s2]
  - [h4, s2]
  - [h5, s3]
  - [h6, s3]
