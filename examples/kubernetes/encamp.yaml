# A web server behind a Service, and two clients, on the cluster of your current kubectl context.
# The image needs no sshd, only Python for the playbook.
name: kubernetes-example
ttl: 1h
vars: {image: "python:3.13-slim"}

defaults: {provider: kubernetes, image: "${vars.image}", connection: exec, memory: 256MiB}

machines:
  server:
    command: [python3, -m, http.server, --directory, /srv, "8000"]
    ports: [8000]
  client:
    count: 2
    command: [sleep, infinity]

configure:
  - playbook: site.yml
    vars: {url: "http://${machines.server.service.address}:8000/"}

outputs:
  url: "http://${machines.server.node_address}:${machines.server.ports.8000}/"
