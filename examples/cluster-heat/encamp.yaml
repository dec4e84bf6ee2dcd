# A Kubernetes cluster as one Heat stack. Give your own cloud's names with --var.
name: heat-cluster
ttl: 8h
vars: {image: debian-12-kubeadm, flavor: m1.medium, external_network: public, ready: nodes}

clusters:
  k8s:
    template: kubernetes-heat
    provider: openstack
    nodes: 2
    ready: ${vars.ready}
    parameters:
      image: ${vars.image}
      flavor: ${vars.flavor}
      external_network: ${vars.external_network}
      pod_network: /etc/kubernetes/pod-network.yaml

outputs:
  api: ${clusters.k8s.api_address}
