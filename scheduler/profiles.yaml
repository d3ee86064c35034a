profiles: []
