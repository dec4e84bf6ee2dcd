# Set OS_CLOUD, then:  encamp up --var image=YOUR-IMAGE --var size=YOUR-FLAVOR
name: shop
ttl: 2h
vars: {image: debian-12, size: m1.small}

providers:
  lab: {type: openstack}
defaults: {image: "${vars.image}", size: "${vars.size}"}

networks:
  backend: {cidr: 10.10.0.0/24}   # add `openstack: {dns: [ADDRESS]}` if your cloud gives its networks no name server
volumes:
  data: {size: 1GiB}
security_groups:
  web: {allow: [22, 443]}

machines:
  web:
    networks: [{network: backend, address: 10.10.0.50}]
    security_groups: [web]
    volumes: [data]
    public_ip: true

stacks:
  standby:
    template: heat/standby.yaml
    environment_files: heat/environment.yaml
    parameters: {network: "${networks.backend.id}", count: 1}

outputs:
  url: "https://${machines.web.address}"
  disk: "${machines.web.devices.data}"
  standby: "${stacks.standby.outputs.addresses}"
  notice: "${stacks.standby.outputs.notice}"
