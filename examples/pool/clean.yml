# Runs on each host as its booking ends, once the holder's key is gone.
- hosts: all
  gather_facts: false
  tasks:
    - name: Remove the results
      ansible.builtin.raw: rm -rf "$HOME/results"
