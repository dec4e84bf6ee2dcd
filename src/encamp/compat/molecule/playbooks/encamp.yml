- name: Have Encamp {{ encamp_action }} the platforms
  vars:
    request: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/encamp-request.json"
    python: "{{ (lookup('file', request) | from_json).python }}"
    ansible_pipelining: true
  ansible.builtin.command:
    argv: ["{{ python }}", -P, -m, encamp.compat.molecule, "{{ encamp_action }}", "{{ request }}"]
  register: encamp_result
  failed_when: false

- name: Show its warnings
  ansible.builtin.debug: {msg: "{{ encamp_result.stdout_lines }}"}
  when: encamp_result.stdout | default('') != ''

- name: Say why it failed
  ansible.builtin.fail: {msg: "{{ encamp_result.stderr | default(encamp_result.msg, true) }}"}
  when: encamp_result.rc | default(1) != 0
