- hosts: all
  gather_facts: false
  vars_files: [../../common/settings.yml]
  roles: [greet]
