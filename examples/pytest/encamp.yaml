name: pair

defaults: {provider: local}

machines:
  server: {}
  client: {}
