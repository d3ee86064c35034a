# The cluster of the published evaluation: 4,394 servers and 845 switches. Use it with `--preset paper`.
fat-tree: 26
