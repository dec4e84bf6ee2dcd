podman:
  images:
    debian-12: localhost/encamp-example # built from ../podman/Containerfile
  pubkey: key.pub
  default_network: demo
  podman_options:
    --tmpfs: [/scratch]
ssh_key_filename: key
python:
  default: /usr/bin/python3
