providers:
  k8s: {type: kubernetes, kubeconfig: /nowhere, server: "https://127.0.0.1:9", namespace: qa}
defaults: {provider: k8s, image: debian}
networks:
  back: {cidr: 10.10.1.0/24}
volumes:
  data: {size: 1500MiB, kubernetes: {host_path: /srv/data}}
machines:
  full:
    command: sleep infinity
    environment: {A: b}
    cpus: 0.5
    memory: 1GiB
    ports: ["30080:80", 53/udp]
    public_ip: true
    networks: [{network: back, address: 10.10.1.5}]
    volumes: [{size: 5GiB}, {volume: data, mount: /srv}]
    kubernetes: {labels: {team: qa}}
  bare: {connection: exec}
  empty: {connection: exec, command: []}
