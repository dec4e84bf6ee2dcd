# A store with a replica behind a proxy, and a client. Run `pytest` in this folder.
# docs/testing.md explains it, and shows how to run it in containers.
name: failover
ttl: 1h
vars:
  provider: libvirt
  base: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2
  user: debian

defaults: {provider: "${vars.provider}", user: "${vars.user}", memory: 384MiB}

images:
  store:
    from: "${vars.base}"
    configure: [{playbook: install.yml}]

machines:
  primary: &server {image: "${images.store.id}", artifacts: [store.log]}
  replica: *server
  proxy: *server
  client: {image: "${images.store.id}"}

configure:
  - {name: primary, hosts: primary, shell: "echo keep ${machines.replica.address} > store.conf"}
  - {name: replica, hosts: replica, shell: "echo keep > store.conf"}
  - {name: proxy, hosts: proxy, shell: "echo forward ${machines.primary.address} ${machines.replica.address} > store.conf"}
