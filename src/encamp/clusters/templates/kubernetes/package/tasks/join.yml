- name: Take the earlier masters of these names out of etcd
  when: outsiders | intersect(cluster_masters) | length > 0
  delegate_to: "{{ leader }}"
  run_once: true
  module_defaults:
    ansible.builtin.uri:
      method: POST
      body_format: json
      ca_path: /etc/kubernetes/pki/etcd/ca.crt
      client_cert: /etc/kubernetes/pki/etcd/healthcheck-client.crt
      client_key: /etc/kubernetes/pki/etcd/healthcheck-client.key
      use_proxy: false
  block:
    - name: List etcd's members
      ansible.builtin.uri: {url: "https://127.0.0.1:2379/v3/cluster/member/list", body: "{}"}
      register: etcd

    - name: Remove those that were replaced, or never started
      ansible.builtin.uri: {url: "https://127.0.0.1:2379/v3/cluster/member/remove", body: {ID: "{{ item.ID }}"}}
      loop: "{{ etcd.json.members }}"
      when: item.name is undefined or item.name in outsiders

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
  ansible.builtin.shell:
    cmd: umask 077 && cat >{{ state }}/kubeadm.yaml
    stdin: "{{ lookup('ansible.builtin.template', 'join.yaml.j2') }}"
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
