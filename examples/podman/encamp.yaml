# A web server and two clients that find it by name. Build the image first:
#   podman build -t encamp-example examples/podman
name: podman-example
ttl: 1h
vars: {image: localhost/encamp-example}

defaults: {provider: podman, image: "${vars.image}", domain: example.test}

networks:
  backend: {}
volumes:
  pages: {}

machines:
  server:
    networks: [backend]
    volumes: [{volume: pages, mount: /srv/pages}]
    ports: [8000]
  client:
    count: 2
    networks: [backend]

configure:
  - playbook: site.yml

outputs:
  url: "http://127.0.0.1:${machines.server.ports.8000}"
