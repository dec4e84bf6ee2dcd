- name: Prepare the machines
  hosts: all
  become: true
  gather_facts: false
  vars_files: [vars/main.yml]
  tasks:
    - name: Check the parameters
      ansible.builtin.assert:
        that:
          - "[skip_phases, ignore_preflight_errors] | map('type_debug') | unique == ['list']"
          - "[cluster_configuration, kubelet_configuration, kube_proxy_configuration] | reject('mapping') | list == []"
        fail_msg: write `skip_phases` and `ignore_preflight_errors` as lists, and each `..._configuration` as a mapping
        quiet: true
      run_once: true

    - name: Claim the machine, and list the programs that it lacks
      ansible.builtin.shell: |
        set -e
        [ -d /run/systemd/system ] || { echo "the kubelet needs systemd; use an image that boots it" >&2; exit 1; }
        if [ -e /etc/kubernetes/kubelet.conf ] && ! grep -qsx {{ identity }} {{ state }}/identity; then
          echo "it is part of another Kubernetes cluster; run 'kubeadm reset' on it, or use another machine" >&2
          exit 1
        fi
        install -d -m 700 {{ state }}
        echo {{ identity }} >{{ state }}/identity
        for program in containerd iptables ip kubeadm kubelet kubectl; do
          command -v $program >/dev/null || echo $program
        done
        # What an interrupted run has only unpacked is still to be installed.
        [ ! -e {{ state }}/installing ] || cat {{ state }}/installing
      register: lacking

    - name: Install what it lacks
      ansible.builtin.include_tasks: tasks/packages.yml
      when: lacking.stdout_lines | length > 0

    - name: Set the kernel up, start containerd and load the images
      ansible.builtin.shell: |
        set -e
        # A container has the modules of its host.
        if ! systemd-detect-virt --quiet --container; then
          printf '%s\n' overlay br_netfilter >/etc/modules-load.d/encamp-kubernetes.conf
          modprobe --all overlay br_netfilter
        fi
        for setting in net/ipv4/ip_forward net/bridge/bridge-nf-call-iptables; do
          echo 1 >/proc/sys/$setting
          echo "$setting = 1"
        done >/etc/sysctl.d/90-encamp-kubernetes.conf
        systemctl enable --now containerd
        {% if image_archives %}
        cd {{ image_archives | quote }}
        for archive in *.tar {{ 'masters/*.tar' if is_master else '' }}; do
          [ ! -e "$archive" ] || ctr --namespace k8s.io images import "$archive"
        done
        {% endif %}
