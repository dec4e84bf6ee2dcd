# A server, two workers, PostgreSQL and Temporal on one machine. docs/operating.md has the steps.
name: encamp

x-encamp: &encamp
  image: localhost/encamp
  restart: unless-stopped
  environment:
    ENCAMP_DATABASE: postgresql://encamp@postgres/encamp
    PGPASSWORD: ${POSTGRES_PASSWORD:?write POSTGRES_PASSWORD=... in deploy/.env}
    ENCAMP_KEY_FILE: /var/lib/encamp/secret.key
  volumes:
    - state:/var/lib/encamp # the key is made here at the first start
    - ./server.yaml:/etc/encamp/server.yaml:ro
  cap_drop: [ALL]
  # The playbooks' sandbox makes namespaces and mounts its own /proc, which a container's defaults forbid.
  # Without the last three, all else works and playbooks are refused.
  security_opt:
    - no-new-privileges:true
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined
  stop_grace_period: 30s
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_started}

services:
  server:
    <<: *encamp
    build: {context: .., dockerfile: deploy/Containerfile}
    command: [serve, --listen, "0.0.0.0:8420", --temporal, "temporal:7233"]
    ports: ["127.0.0.1:8420:8420"] # plain HTTP, so for this machine or a TLS proxy on it
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8420/healthz', timeout=4)"]
      interval: 15s

  worker:
    <<: *encamp
    command: [worker, --temporal, "temporal:7233"]
    pull_policy: never
    deploy: {replicas: 2}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: encamp
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?write POSTGRES_PASSWORD=... in deploy/.env}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, encamp]
      interval: 5s

  # The development server, with its history in memory: the workers make that again from the database.
  temporal:
    image: temporalio/temporal:latest
    restart: unless-stopped
    command: [server, start-dev, --headless, --ip, 0.0.0.0]

volumes:
  state:
  database:
