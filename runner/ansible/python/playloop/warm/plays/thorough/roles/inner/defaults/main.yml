level: default
