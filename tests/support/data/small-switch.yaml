# One rack switch with few stages, which supports only two services.
switch-types:
  small: {rmt-stages: 12, sram: 22MB, services: [netcache, sharp]}
switches:
  s1: {type: small, tier: tor}
servers: [h1, h2, h3, h4]
links: [[h1, s1], [h2, s1], [h3, s1], [h4, s1]]
