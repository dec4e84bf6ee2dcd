state: /etc/kubernetes/encamp
cri_socket: unix:///run/containerd/containerd.sock
kubectl: kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 20s
members: "{{ cluster_masters + cluster_nodes }}"
is_master: "{{ inventory_hostname in cluster_masters }}"
# Tells this cluster's machines from those of any other.
identity: "{{ cluster_ca_certificate | trim | hash('sha256') }}"
# A kubeadm goes on when the run that started it is killed, so the next one waits for it.
alone: flock /run/encamp-kubeadm.lock
# By itself it would ask the cluster, which may be gone, and wait for a quorum that will not come back.
reset: >-
  kubeadm reset --force --cri-socket {{ cri_socket }} --kubeconfig /nonexistent --skip-phases remove-etcd-member
# Not Ansible's module, which needs python3-apt. A new cloud machine is often busy with its own upgrades.
apt: >-
  env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes --no-install-recommends
  -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confold
# That time-out covers dpkg's lock, but not the one on the lists.
apt_update: >-
  for try in $(seq 120); do said=$({{ apt }} update 2>&1) && break;
  case $try:$said in 120:*) ;; *"get lock"*) sleep 5; continue ;; esac; echo "$said" >&2; exit 1; done
