providers:
  ec2: {type: aws, region: eu-west-1, profile: work}
defaults: {provider: ec2, image: debian-12-*}
networks:
  back: {cidr: 10.10.1.0/24}
volumes:
  data: {size: 1500MiB, retain: true}
security_groups:
  web: {allow: [80, {protocol: icmp, from: "::/0"}]}
machines:
  full:
    size: t3.small
    networks: [{network: back, address: 10.10.1.5}]
    volumes: [{size: 20GiB, boot: true}, {size: 5GiB}, data]
    security_groups: [web]
    public_ip: true
    user_data: "#cloud-config"
    aws: {spot: true, tags: {team: qa}}
  bare: {}
  windows: {connection: winrm, password: given, networks: [{one_of: [a, b]}, {port: eni-1}]}
  paired: {ready: none, aws: {key_pair: mine}}
