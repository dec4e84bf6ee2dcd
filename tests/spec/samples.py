FULL = """\
version: 1
name: full
ttl: 4h
on_failure: keep
retries: 1
vars: {release: "42", sizes: {small: 1GiB}}
providers:
  box: {type: podman, defaults: {user: root}}
defaults: {provider: box, image: "fedora:${vars.release}", domain: ipa.test}
networks:
  backend: {cidr: 10.10.0.0/24}
  mgmt: {external: if-exists, name: management}
volumes:
  data: {retain: true}
machines:
  server:
    groups: [ipaserver]
    memory: ${vars.sizes.small}
    cpus: 1.5
    networks: [mgmt, {network: backend, address: 10.10.0.5}]
    volumes: [{volume: data, mount: /srv}]
    ports: ["8080:80", {port: 53, protocol: udp}]
    command: sleep infinity
    ready: {command: "true"}
    podman: {capabilities: [NET_ADMIN]}
    vars: {debug: True, literal: "$${HOME}"}
  client:
    count: 2
    environment: {NUMBER: "${index}", SERVER: "${machines.server.address}"}
    fallback: [{memory: 512M}]
    ssh: {jump: server, options: {Compression: yes}}
  legacy: {provider: static, address: legacy.example.test}
configure:
  - {name: site, playbook: site.yml, hosts: all, vars: {db: "${machines.server.address}"}, after: [server]}
outputs:
  realm: "${configure.site.outputs.realm}"
  enabled: TRUE
"""
