# A kubeadm cluster whose machines are Podman containers, and a pod on it. As root, from the repository:
#   testbed/kubeadm install && testbed/podman start && eval "$(testbed/podman env)"
#   encamp up -f examples/cluster
# On virtual machines, `machine: {provider: ..., image: ...}` with kubeadm in it is all it takes, with no `parameters`.
name: cluster-example
ttl: 2h

clusters:
  k8s:
    template: kubernetes
    nodes: 2
    machine:
      provider: podman
      image: localhost/testbed-kubeadm
      podman: {capabilities: [ALL], systemd: true}
    parameters:
      # The image holds every program and image, as for a site with no registry.
      image_repository: localhost/testbed
      image_archives: /opt/images
      skip_phases: [addon/coredns]
      cluster_configuration:
        etcd: {local: {imageTag: 3.5.0-testbed}}
      # A container shares its host's kernel, disk and memory, so the node manages none of them.
      ignore_preflight_errors: [SystemVerification]
      kubelet_configuration:
        failCgroupV1: false
        protectKernelDefaults: true
        oomScoreAdj: 0
        evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
        imageGCHighThresholdPercent: 100
      kube_proxy_configuration:
        mode: nftables
        oomScoreAdj: 0
        conntrack: {maxPerCore: 0}

machines:
  app: {provider: k8s, image: "localhost/testbed/busybox:1", connection: exec}

outputs:
  api: "${clusters.k8s.api_address}"
