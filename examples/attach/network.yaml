# Two switches that someone else started: hire up --attach examples/attach/network.yaml
topology:
  switches: {s1: {tier: tor}, s2: {tier: tor}}
  servers: [h1, h2]
  links: [[h1, s1], [h2, s2], [s1, s2]]
switches:
  s1: {address: "127.0.0.1:50051", device-id: 1, ports: {h1: 1, s2: 2}}
  s2: {address: "127.0.0.1:50052", device-id: 2, ports: {h2: 1, s1: 2}}
hosts:
  h1: {ip: 10.0.0.1, mac: "02:00:00:00:00:01"}
  h2: {ip: 10.0.0.2, mac: "02:00:00:00:00:02"}
