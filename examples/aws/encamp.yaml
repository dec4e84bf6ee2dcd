# A server with a public address, and two spot workers behind it. It makes resources that AWS charges for.
name: aws-example
ttl: 1h
vars: {image: "ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"}

providers:
  ec2:
    type: aws
    region: eu-west-1
    tags: {project: encamp-example}
    defaults: {image: "${vars.image}", size: t3.small}

networks:
  backend: {cidr: 10.10.0.0/24}
volumes:
  data: {size: 10GiB}
security_groups:
  web: {allow: [22, 443]}

machines:
  server:
    networks: [backend]
    volumes: [data, {size: 20GiB, boot: true}]
    security_groups: [web]
    public_ip: true
  worker:
    count: 2
    networks: [backend]
    ssh: {jump: server}
    aws: {spot: true}
    fallback: [{size: t3a.small}, {aws: {spot: false}}]

outputs:
  url: "https://${machines.server.address}"
