# The smallest cluster: one switch and four servers.
switches:
  s1: {tier: tor}
servers: [h1, h2, h3, h4]
links: [[h1, s1], [h2, s1], [h3, s1], [h4, s1]]
