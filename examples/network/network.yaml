# h1 - s1 - s2 - s4 - h2, with a spare path through s3
hosts:
  h1: {ip: 10.0.0.1/24, mac: "02:00:00:00:00:01", commands: [arp -s 10.0.0.2 02:00:00:00:00:02]}
  h2: {ip: 10.0.0.2/24, mac: "02:00:00:00:00:02", commands: [arp -s 10.0.0.1 02:00:00:00:00:01]}
switches:
  s1: {program: router.p4, cli_input: routes.txt}
  s2: {program: router.p4, cli_input: routes.txt}
  s3: {program: router.p4, cli_input: routes.txt}
  s4: {program: router.p4, cli_input: routes.txt}
links:
  - [h1, s1-p1]
  - [s1-p2, s2-p1]
  - [s2-p2, s4-p1]
  - [s1-p3, s3-p1]
  - [s3-p2, s4-p3]
  - [s4-p2, h2]
