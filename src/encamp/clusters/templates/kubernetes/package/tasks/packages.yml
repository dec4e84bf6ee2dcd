- name: Note what is being installed
  ansible.builtin.shell: |
    command -v apt-get >/dev/null || {
      echo "it lacks {{ lacking.stdout_lines | join(', ') }}; use an image that has them, or one of the Debian family" >&2
      exit 1
    }
    printf '%s\n' {{ lacking.stdout_lines | unique | join(' ') }} >{{ state }}/installing
    # It may still be setting the mirrors, or installing packages of its own.
    ! command -v cloud-init >/dev/null || timeout 600 cloud-init status --wait >/dev/null || true
    dpkg --configure --pending --force-confold || true

- name: Install kubeadm, the kubelet and kubectl
  when: lacking.stdout_lines | intersect(['kubeadm', 'kubelet', 'kubectl']) | length > 0
  vars:
    repository: "{{ package_repository | replace('{version}', version | string) | regex_replace('/*$', '') }}/"
  block:
    - name: Require a repository
      when: not package_repository
      ansible.builtin.fail:
        msg: it has no kubeadm; use an image that has, or set the cluster's parameter package_repository

    - name: Fetch the repository's key
      ansible.builtin.get_url:
        url: "{{ repository }}Release.key"
        dest: /usr/share/keyrings/encamp-kubernetes.asc
        mode: "0644"

    - name: Add the repository
      ansible.builtin.copy:
        content: "deb [signed-by=/usr/share/keyrings/encamp-kubernetes.asc] {{ repository }} /\n"
        dest: /etc/apt/sources.list.d/encamp-kubernetes.list
        mode: "0644"

    - name: Install the packages, and keep upgrades away from them
      ansible.builtin.shell: |
        set -e
        {{ apt_update }}
        {{ apt }} install kubeadm kubelet kubectl
        apt-mark hold kubeadm kubelet kubectl

- name: Install containerd and the network tools
  ansible.builtin.shell: |
    set -e
    {% if 'containerd' in lacking.stdout_lines %}
    pause=$(kubeadm config images list --kubernetes-version "$(kubeadm version -o short)" \
      {{ '--image-repository ' ~ (image_repository | quote) if image_repository else '' }} | grep /pause:)
    # Before the package, which starts it. Debian's own file has other plug-ins, and not kubeadm's cgroup driver.
    mkdir -p /etc/containerd
    cat >/etc/containerd/config.toml <<END
    version = 2
    [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "$pause"
    cni = { bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d" }
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = { SystemdCgroup = {{ (kubelet_configuration.cgroupDriver | default('systemd') == 'systemd') | lower }} }
    END
    {% endif %}
    {{ apt_update }}
    {{ apt }} install iptables iproute2 kmod {{ 'containerd' if 'containerd' in lacking.stdout_lines else '' }}
    rm {{ state }}/installing
