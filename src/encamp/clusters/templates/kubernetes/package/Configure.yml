- name: Make the cluster
  hosts: all
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars_files: [vars/main.yml]
  vars:
    # One that has a cluster already, so that replacing the first master does not start a second.
    leader: >-
      {{ (cluster_masters | map('extract', hostvars) | rejectattr('joined_at', 'eq', 'never')
          | map(attribute='inventory_hostname') | list + cluster_masters) | first }}
    outsiders: >-
      {{ members | map('extract', hostvars) | selectattr('joined_at', 'eq', 'never') | map(attribute='inventory_hostname')
         | union(members | difference(registered.stdout.split())) | difference([leader]) }}
  tasks:
    - name: Survey the machines
      ansible.builtin.import_tasks: tasks/survey.yml

    - name: Start the first master
      ansible.builtin.include_tasks: tasks/init.yml
      when: inventory_hostname == leader and joined_at == 'never'

    - name: List the nodes
      ansible.builtin.command: "{{ kubectl }} get nodes -o jsonpath={.items[*].metadata.name}"
      delegate_to: "{{ leader }}"
      run_once: true
      register: registered
      changed_when: false
      until: registered is succeeded
      retries: 30
      delay: 2

    - name: Join the others
      ansible.builtin.include_tasks: tasks/join.yml
      when: inventory_hostname in outsiders

    - name: Connect the pods of all machines
      ansible.builtin.import_tasks: tasks/network.yml

    - name: Let pods onto the masters only while there are no nodes
      ansible.builtin.shell: |
        {% set role = 'node-role.kubernetes.io/control-plane' %}
        {% if cluster_nodes %}
        {{ kubectl }} taint nodes --selector {{ role }} --overwrite {{ role }}:NoSchedule
        {% else %}
        # It fails where the taint is absent, so it is put there first.
        {{ kubectl }} taint nodes --selector {{ role }} --overwrite {{ role }}:NoSchedule &&
          {{ kubectl }} taint nodes --selector {{ role }} {{ role }}-
        {% endif %}
      delegate_to: "{{ leader }}"
      run_once: true

    - name: Report the API's address
      ansible.builtin.set_fact:
        output__api_address: "https://{{ api_endpoint or hostvars[cluster_masters[0]].ansible_host ~ ':6443' }}"
      run_once: true
