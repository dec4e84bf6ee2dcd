# No step of the way up or down, so it runs only with `encamp do Read`.
- hosts: all
  gather_facts: false
  tasks:
    - name: Read the cover
      ansible.builtin.command: cat {{ folder }}/cover
      register: read
      changed_when: false
    - name: Report it
      ansible.builtin.set_fact:
        output__cover: "{{ read.stdout }}"
