name: Encamp
description: Brings an encamp.yaml up, and at the job's end collects its artifacts and takes it down, also after a cancel.
inputs:
  file:
    description: The file, or its folder.
    default: .
  vars:
    description: One NAME=VALUE a line, as for --var.
    default: ""
  ttl:
    description: When `encamp gc` may take it, should the runner be lost. Empty leaves that to the file.
    default: 4h
  artifacts:
    description: The folder to collect into before it goes down. Empty collects nothing.
    default: encamp-artifacts
outputs:
  name:
    description: The environment's name, for -e.
  id:
    description: The environment's id.
  inventory:
    description: The path of the Ansible inventory.
  ssh-config:
    description: The path of a configuration for `ssh -F`.
  pytest-mh:
    description: The path of pytest-mh's configuration.
  pytest-multihost:
    description: The path of pytest-multihost's configuration.
  hosts:
    description: The path of the lines for /etc/hosts.
  json:
    description: The path of the status as JSON.
runs:
  using: node24
  main: action.cjs
  post: action.cjs
