# Three machines on this computer: one serves a page, and the other two fetch it.
name: demo
ttl: 30m

defaults: {provider: local}

machines:
  server: {}
  client: {count: 2}

configure:
  - playbook: site.yml
    timeout: 5m
    vars: {greeting: Hello from the server}

outputs:
  url: "${configure.site.outputs.url}"
