# Runs on each host as its booking starts, with the pool's own login.
- hosts: all
  gather_facts: false
  tasks:
    - name: Make a folder for results
      ansible.builtin.raw: mkdir -p "$HOME/results"
