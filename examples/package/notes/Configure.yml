- hosts: all
  gather_facts: false
  tasks:
    - name: Write the cover
      ansible.builtin.template: {src: cover.j2, dest: "{{ folder }}/cover", mode: "0600"}
