- name: Write the cluster's CA and kubeadm's configuration
  ansible.builtin.command:
    cmd: sh -e
    stdin: |
      umask 077
      cd {{ state }}
      cat >ca.crt <<'END'
      {{ cluster_ca_certificate | trim }}
      END
      cat >ca.key <<'END'
      {{ cluster_ca_key | trim }}
      END
      cat >kubeadm.yaml <<'END'
      {{ lookup('ansible.builtin.template', 'init.yaml.j2') }}
      END
  no_log: true

- name: Run kubeadm init
  ansible.builtin.command:
    cmd: "{{ alone }} sh -e"
    stdin: |
      trap 'rm -f {{ state }}/ca.crt {{ state }}/ca.key' EXIT
      [ ! -e {{ state }}/joined ] || exit 0
      [ ! -e /etc/kubernetes/pki/ca.crt ] || {{ reset }} </dev/null
      mkdir -p /etc/kubernetes/pki
      install -m 644 {{ state }}/ca.crt /etc/kubernetes/pki/
      install -m 600 {{ state }}/ca.key /etc/kubernetes/pki/
      systemctl enable --quiet kubelet
      kubeadm init --config {{ state }}/kubeadm.yaml --skip-token-print </dev/null
      echo {{ node_address }} >{{ state }}/joined
