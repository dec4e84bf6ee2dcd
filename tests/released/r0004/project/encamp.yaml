name: lab
providers: {main: {type: memory}}
defaults: {provider: main, ready: none}
networks: {backend: {}}
volumes: {data: {size: 1GiB, retain: true}}
machines:
  db: {networks: [backend], volumes: [{volume: data}], vars: {owner: Zoë}}
  web: {count: 2, networks: [backend]}
configure:
  - {playbook: playbooks/site.yml, vars: {word: "${secret.WORD}"}}
  - {package: app, hosts: web}
outputs:
  said: ${configure.site.outputs.said}
