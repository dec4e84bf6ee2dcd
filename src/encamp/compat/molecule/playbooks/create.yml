- name: Create
  hosts: localhost
  connection: local
  gather_facts: false
  become: false
  tasks:
    - ansible.builtin.import_tasks: encamp.yml
      vars: {encamp_action: create}
