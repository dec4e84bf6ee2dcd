- name: Stop the nodes
  hosts: all
  become: true
  gather_facts: false
  vars_files: [vars/main.yml]
  tasks:
    - name: Stop the kubelet, and ask its containers to end
      ansible.builtin.shell: |
        grep -qsx {{ identity }} {{ state }}/identity && systemctl is-active --quiet kubelet || exit 0
        systemctl stop kubelet || exit
        for task in $(ctr --namespace k8s.io tasks list --quiet); do
          ctr --namespace k8s.io tasks kill "$task" 2>/dev/null || true # it may have ended since
        done
