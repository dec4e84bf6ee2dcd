providers:
  lab: {type: openstack, cloud: lab}
defaults: {provider: lab, image: debian-12, size: small}
networks:
  front: {}
  back: {cidr: 10.10.1.0/24, openstack: {ipv6_cidr: "fd00::/64", dns: 10.10.1.1}}
volumes:
  root: {size: 10GiB}
  data: {size: 1500MiB, openstack: {type: fast}}
security_groups:
  web: {allow: [80, {protocol: icmp, from: "::/0"}]}
machines:
  full:
    networks: [front, {network: back, address: 10.10.1.5}, {port: held}]
    volumes: [{size: 20GiB, boot: true}, {size: 5GiB}, data]
    security_groups: [web]
    user_data: "#cloud-config"
    openstack: {config_drive: true}
  public: {networks: [front], public_ip: true, volumes: [{volume: root, boot: true}]}
  windows: {connection: winrm, password: given, networks: [{one_of: [a, b]}]}
  paired: {ready: none, openstack: {key_pair: mine}}
