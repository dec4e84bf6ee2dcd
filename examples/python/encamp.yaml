name: workers
ttl: 30m

machines:
  worker: {provider: local, count: 2}
