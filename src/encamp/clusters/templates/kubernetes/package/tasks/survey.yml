- name: Check that the machine is on the cluster's network
  ansible.builtin.assert:
    that: network in encamp_addresses | default({})
    fail_msg: "{{ inventory_hostname }} is not on the network {{ network }}; add that to its `networks`"
    quiet: true
  when: network | length > 0

- name: Read the machine's address, and the one that it joined with
  ansible.builtin.shell: |
    set -e
    {% if network %}
    echo {{ encamp_addresses[network] | quote }}
    {% else %}
    device=$(ip -4 route show default | sed -n '1s/.* dev \([^ ]*\).*/\1/p')
    [ -n "$device" ] || { echo "it has no default route; set the parameter 'network'" >&2; exit 1; }
    ip -4 -o address show dev "$device" scope global | sed -n '1s/.* inet \([0-9.]*\).*/\1/p'
    {% endif %}
    kubeadm version -o short
    {{ alone }} cat {{ state }}/joined 2>/dev/null || echo never
  register: survey
  changed_when: false

- name: Remember them
  ansible.builtin.set_fact:
    node_address: "{{ survey.stdout_lines[0] }}"
    kubeadm_version: "{{ survey.stdout_lines[1] }}"
    joined_at: "{{ survey.stdout_lines[2] }}"

- name: Check that no pod or Service can take the machine's address
  vars:
    bits: "{{ '{:08b}' * 4 }}"
    length: "{{ item.partition('/')[2] }}"
  ansible.builtin.assert:
    that: >-
      bits.format(*node_address.split('.') | map('int'))[:length | int]
      != bits.format(*item.partition('/')[0].split('.') | map('int'))[:length | int]
    fail_msg: "its address {{ node_address }} lies in {{ item }}; change the cluster's pod_cidr or service_cidr"
    quiet: true
  loop: "{{ (pod_cidr ~ ',' ~ service_cidr).split(',') | reject('search', ':') | list }}"
  when: joined_at == 'never'
