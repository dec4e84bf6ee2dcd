- name: Ask every machine who it is
  hosts: all
  gather_facts: false
  tasks:
    - name: Run a command
      ansible.builtin.command: echo {{ inventory_hostname }} on {{ encamp_provider }}
      changed_when: false
      register: said

    - name: Report the answers
      ansible.builtin.set_stats:
        data:
          answered: "{{ ansible_play_hosts | map('extract', hostvars, ['said', 'stdout']) | sort }}"
      run_once: true
