# One machine on each of four providers, and one more that goes wherever there is room.
# Set the variables to what your clouds have: encamp up --var lab_image=...
name: across-clouds
ttl: 1h
vars:
  box_image: localhost/encamp-example # see examples/podman
  lab_image: debian-12
  lab_network: private
  lab_size: m1.small
  burst_size: m1.large
  ec2_image: "ssm:/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
  k8s_image: python:3.12-slim

providers:
  box:
    type: podman
    defaults: {image: "${vars.box_image}"}
  lab:
    type: openstack
    management_network: "${vars.lab_network}"
    defaults: {image: "${vars.lab_image}", size: "${vars.lab_size}", user: debian}
  ec2:
    type: aws
    defaults: {image: "${vars.ec2_image}", size: t3.small}
  k8s:
    type: kubernetes
    defaults: {image: "${vars.k8s_image}", connection: exec, command: sleep infinity}

machines:
  container: {provider: box}
  server: {provider: lab}
  instance: {provider: ec2}
  pod: {provider: k8s}
  burst:
    provider: lab
    size: "${vars.burst_size}"
    fallback:
      - {provider: ec2, size: m5.large}
      - {provider: box, size: null}

configure:
  - {name: roll-call, playbook: site.yml}

outputs:
  answered: "${configure.roll-call.outputs.answered}"
