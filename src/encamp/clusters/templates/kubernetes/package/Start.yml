- name: Start the nodes
  hosts: all
  become: true
  gather_facts: false
  any_errors_fatal: true
  vars_files: [vars/main.yml]
  vars:
    leader: "{{ cluster_masters[0] }}"
  tasks:
    - name: Survey the machines
      ansible.builtin.import_tasks: tasks/survey.yml

    - name: Check that no master has moved
      ansible.builtin.assert:
        that: node_address == joined_at
        fail_msg: >-
          {{ inventory_hostname }} has moved from {{ joined_at }} to {{ node_address }}, and etcd and the certificates
          cannot follow; make the cluster again, with a fixed `address` for each master
        quiet: true
      when: is_master

    - name: Start the kubelet, and wait until it has reported that the node is ready
      ansible.builtin.shell: |
        set -e
        {% if node_address != joined_at %}
        sed -i 's/--node-ip=[0-9.]*/--node-ip={{ node_address }}/' /var/lib/kubelet/kubeadm-flags.env
        systemctl restart kubelet
        {% endif %}
        systemctl start containerd kubelet
        # After a boot, the cluster still has the word from before it.
        wanted="True $(cat /proc/sys/kernel/random/boot_id) {{ node_address }}"
        fields='{.status.conditions[?(@.type=="Ready")].status} {.status.nodeInfo.bootID} {.status.addresses[0].address}'
        ask() { kubectl --kubeconfig /etc/kubernetes/kubelet.conf --request-timeout 10s get node {{ inventory_hostname }} -o "jsonpath=$1"; }
        deadline=$(($(date +%s) + 600))
        until [ "$(ask "$fields" 2>/dev/null)" = "$wanted" ]; do
          if [ "$(date +%s)" -ge $deadline ]; then
            echo "the node is not ready after 10 minutes: $(ask '{.status.conditions[?(@.type=="Ready")].message}' 2>&1)" >&2
            exit 1
          fi
          sleep 1
        done

    - name: Follow the nodes that have moved
      when: ansible_play_hosts | map('extract', hostvars) | map(attribute='joined_at') | list
        != ansible_play_hosts | map('extract', hostvars) | map(attribute='node_address') | list
      block:
        - name: Connect the pods of all machines again
          ansible.builtin.include_tasks: tasks/network.yml

        - name: Note the new address
          ansible.builtin.shell: echo {{ node_address }} >{{ state }}/joined
