# Two virtual machines: a server with a volume, and a client that finds it by name.
# For another image: encamp up --var image=./my-cloud-image.qcow2
name: libvirt-example
ttl: 2h
vars:
  image: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-genericcloud-amd64.qcow2

defaults: {provider: libvirt, image: "${vars.image}", user: debian, memory: 512MiB, domain: example.test}

volumes:
  pages: {size: 1GiB}

machines:
  server:
    volumes: [{volume: pages, mount: /srv}]
  client: {}

configure:
  - playbook: site.yml

outputs:
  url: "http://${machines.server.address}:8000"
  disk: "${machines.server.devices.pages}"
