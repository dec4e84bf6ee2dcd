- name: Invite the machines, and forget earlier ones of their names
  ansible.builtin.shell: |
    set -e
    {{ kubectl }} delete node --ignore-not-found {{ outsiders | join(' ') }} >&2
    kubeadm token create --ttl 30m --print-join-command
    {% if outsiders | intersect(cluster_masters) %}
    kubeadm init phase upload-certs --upload-certs
    {% endif %}
  delegate_to: "{{ leader }}"
  run_once: true
  register: invitation
  no_log: true

- name: Write kubeadm's configuration
  ansible.builtin.template:
    src: join.yaml.j2
    dest: "{{ state }}/kubeadm.yaml"
    mode: "0600"
  no_log: true

- name: Run kubeadm join on the masters
  ansible.builtin.command: &join
    cmd: "{{ alone }} sh -e"
    stdin: |
      rm -f {{ state }}/joined
      [ ! -e /etc/kubernetes/pki/ca.crt ] || {{ reset }} </dev/null
      systemctl enable --quiet kubelet
      kubeadm join --config {{ state }}/kubeadm.yaml </dev/null
      echo {{ node_address }} >{{ state }}/joined
      rm {{ state }}/kubeadm.yaml
  when: is_master
  throttle: 1 # etcd takes one new member at a time

- name: Run kubeadm join on the nodes
  ansible.builtin.command: *join
  when: not is_master
