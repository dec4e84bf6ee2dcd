provider: podman
domains:
  - name: demo.test
    hosts:
      - {name: server.demo.test, os: debian-12, group: server, role: master}
      - {name: client.demo.test, os: debian-12, group: client, role: client}
