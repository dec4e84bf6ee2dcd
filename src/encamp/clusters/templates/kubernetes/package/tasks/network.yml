- name: Apply the network plug-in's manifest
  ansible.builtin.command: "{{ kubectl }} apply --server-side --force-conflicts -f {{ pod_network | quote }}"
  delegate_to: "{{ leader }}"
  run_once: true
  when: pod_network != 'vxlan'

- name: Build the overlay
  when: pod_network == 'vxlan'
  block:
    - name: Wait until each node has its range of addresses
      ansible.builtin.command: >-
        {{ kubectl }} get nodes {{ members | join(' ') }} --no-headers -o custom-columns=NAME:.metadata.name,CIDR:.spec.podCIDR
      delegate_to: "{{ leader }}"
      run_once: true
      register: ranges
      changed_when: false
      until: ranges is succeeded and '<none>' not in ranges.stdout
      retries: 90
      delay: 1

    - name: Lay it out, now and at each boot
      ansible.builtin.shell:
        cmd: |
          set -e
          cat >{{ state }}/overlay
          cat >/etc/systemd/system/encamp-overlay.service <<END
          [Unit]
          Description=The network between the pods of {{ cluster_name }}
          Wants=network-online.target
          After=network-online.target
          Before=kubelet.service

          [Service]
          Type=oneshot
          ExecStart=/bin/sh {{ state }}/overlay

          [Install]
          WantedBy=multi-user.target
          END
          systemctl enable --quiet --no-reload encamp-overlay
          sh {{ state }}/overlay
        stdin: "{{ lookup('ansible.builtin.template', 'overlay.sh.j2') }}"
