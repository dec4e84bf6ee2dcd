description: Kubernetes by kubeadm on OpenStack servers, as one Heat stack with one master.
ranges: [cidr, pod_cidr]

parameters:
  image: {description: "An image with cloud-init, containerd and kubeadm."}
  flavor: {description: The nodes' flavor.}
  master_flavor: {default: "", description: "The master's flavor. Default: the nodes'."}
  external_network: {description: The network that the router and the API's floating IP are on.}
  key_pair: {default: "", description: "A key pair of the cloud, to log in to the servers with."}
  cidr: {default: 10.0.0.0/24, description: The servers' own network.}
  dns: {default: [], description: Name servers for that network.}
  pod_cidr: {default: 10.244.0.0/16, description: The pods' addresses.}
  pod_network: {description: "The manifest of a pod network, such as Flannel's, as a URL or a path in the image."}
  api_port: {default: 6443, description: The API server's port.}
  allow_from: {default: 0.0.0.0/0, description: Who may reach the API and SSH.}
  signal: {default: false, description: "Whether the boot scripts report to Heat, whose API the servers must then reach."}

heat:
  template: cluster.hot.yaml
  parameters:
    name: ${cluster.name}
    node_count: ${cluster.nodes}
    removed_nodes: ${cluster.removed}
    ca_certificate: ${cluster.ca_certificate}
    ca_key: ${cluster.ca_key}
    token: ${cluster.token}
    image: ${parameters.image}
    flavor: ${parameters.flavor}
    master_flavor: ${parameters.master_flavor}
    external_network: ${parameters.external_network}
    key_pair: ${parameters.key_pair}
    cidr: ${parameters.cidr}
    dns: ${parameters.dns}
    pod_cidr: ${parameters.pod_cidr}
    pod_network: ${parameters.pod_network}
    api_port: ${parameters.api_port}
    allow_from: ${parameters.allow_from}
    signal: ${parameters.signal}

outputs:
  api_address: api_address
  master_addresses: master_addresses
  node_addresses: node_addresses
