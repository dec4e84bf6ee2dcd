- hosts: all
  gather_facts: false
  tasks:
    - name: Remove the folder
      ansible.builtin.file: {path: notes, state: absent}
