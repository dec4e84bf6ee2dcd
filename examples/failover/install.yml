- hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Install the store
      ansible.builtin.copy: {src: store.py, dest: /usr/local/bin/store, mode: "0755"}
