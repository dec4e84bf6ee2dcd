- name: Write the cluster's CA
  ansible.builtin.copy:
    content: "{{ cluster_ca_certificate if item == 'crt' else cluster_ca_key }}"
    dest: "{{ state }}/ca.{{ item }}"
    mode: "{{ '0644' if item == 'crt' else '0600' }}"
  loop: [crt, key]
  no_log: true

- name: Write kubeadm's configuration
  ansible.builtin.template:
    src: init.yaml.j2
    dest: "{{ state }}/kubeadm.yaml"
    mode: "0600"

- name: Run kubeadm init
  ansible.builtin.command:
    cmd: "{{ alone }} sh -e"
    stdin: |
      [ ! -e {{ state }}/joined ] || exit 0
      [ ! -e /etc/kubernetes/pki/ca.crt ] || {{ reset }} </dev/null
      mkdir -p /etc/kubernetes/pki
      cp -p {{ state }}/ca.crt {{ state }}/ca.key /etc/kubernetes/pki/
      systemctl enable --quiet kubelet
      kubeadm init --config {{ state }}/kubeadm.yaml --skip-token-print </dev/null
      echo {{ node_address }} >{{ state }}/joined
      rm {{ state }}/ca.crt {{ state }}/ca.key
