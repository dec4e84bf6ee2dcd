- hosts: all
  gather_facts: false
  tasks:
    - name: Make the folder
      ansible.builtin.file: {path: notes, state: directory, mode: "0700"}
    - name: Tell the later steps where it is
      ansible.builtin.set_fact: {output__folder: notes}
