# For machines that outlive the cluster, such as those of a pool. The programs and images stay.
- name: Take the machines out of the cluster
  hosts: all
  become: true
  gather_facts: false
  vars_files: [vars/main.yml]
  tasks:
    - name: Reset the machine, and remove its keys and its network
      ansible.builtin.shell: |
        set -e
        grep -qsx {{ identity }} {{ state }}/identity || exit 0
        if command -v kubeadm >/dev/null; then
          {{ alone }} {{ reset }}
          systemctl disable --quiet --no-reload kubelet
        fi
        rm -f /etc/systemd/system/encamp-overlay.service /etc/systemd/system/*.wants/encamp-overlay.service \
          /etc/cni/net.d/10-encamp.conflist /etc/sysctl.d/90-encamp-kubernetes.conf /etc/modules-load.d/encamp-kubernetes.conf
        for device in encamp.vxlan cni0; do ip link delete $device 2>/dev/null || true; done
        iptables --wait --table nat --delete POSTROUTING --source {{ pod_cidr }} ! --destination {{ pod_cidr }} \
          --jump MASQUERADE 2>/dev/null || true
        rm -rf {{ state }} /run/encamp-pod-addresses {{ '/var/lib/etcd' if is_master else '' }}
