description: Kubernetes by kubeadm, on machines with systemd. See README.md beside this file.
package: package
api_port: 6443
ranges: [pod_cidr, service_cidr]

parameters:
  version:
    default: "1.34"
    description: The minor release to install on a machine that has no kubeadm.
  package_repository:
    default: ""
    description: For machines without kubeadm, a flat apt repository that has it, signed by the Release.key in it.
  image_repository:
    default: ""
    description: Where the cluster's own images come from. Default is kubeadm's.
  image_archives:
    default: ""
    description: A folder on the machines whose *.tar are loaded as images, and on masters also its masters/*.tar.
  network:
    default: ""
    description: The name of the network that carries the cluster's traffic. Default is that of the default route.
  api_endpoint:
    default: ""
    description: HOST:PORT of your load balancer for the masters' port 6443. Default is the first master.
  pod_cidr:
    default: 10.244.0.0/16
    description: The pods' addresses. Each machine takes a /24 of it.
  service_cidr:
    default: 10.96.0.0/16
    description: The Services' addresses.
  pod_network:
    default: vxlan
    description: vxlan for the built-in overlay, or the URL of a network plug-in's manifest.
  skip_phases:
    default: []
    description: Phases of `kubeadm init` to leave out, such as addon/coredns.
  ignore_preflight_errors:
    default: []
    description: kubeadm's checks that only warn, such as NumCPU.
  cluster_configuration:
    default: {}
    description: Laid over kubeadm's ClusterConfiguration.
  kubelet_configuration:
    default: {}
    description: Laid over the KubeletConfiguration.
  kube_proxy_configuration:
    default: {}
    description: Laid over the KubeProxyConfiguration.

outputs:
  api_address: api_address
