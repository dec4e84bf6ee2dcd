heat_template_version: wallaby
description: A Kubernetes master and a group of nodes, on a network of their own.

parameters:
  name: {type: string}
  node_count: {type: number}
  removed_nodes: {type: comma_delimited_list}
  ca_certificate: {type: string}
  ca_key: {type: string, hidden: true}
  token: {type: string, hidden: true}
  image: {type: string}
  flavor: {type: string}
  master_flavor: {type: string, default: ""}
  external_network: {type: string}
  key_pair: {type: string, default: ""}
  cidr: {type: string}
  dns: {type: comma_delimited_list}
  pod_cidr: {type: string}
  pod_network: {type: string}
  api_port: {type: number}
  allow_from: {type: string}
  signal: {type: boolean}

conditions:
  has_master_flavor: {not: {equals: [{get_param: master_flavor}, ""]}}

resources:
  network: {type: OS::Neutron::Net}

  subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: network}
      cidr: {get_param: cidr}
      dns_nameservers: {get_param: dns}

  router:
    type: OS::Neutron::Router
    properties:
      external_gateway_info: {network: {get_param: external_network}}

  uplink:
    type: OS::Neutron::RouterInterface
    properties: {router: {get_resource: router}, subnet: {get_resource: subnet}}

  firewall:
    type: OS::Neutron::SecurityGroup
    properties:
      rules:
        - {remote_mode: remote_group_id}
        - {protocol: tcp, port_range_min: 22, port_range_max: 22, remote_ip_prefix: {get_param: allow_from}}
        - protocol: tcp
          port_range_min: {get_param: api_port}
          port_range_max: {get_param: api_port}
          remote_ip_prefix: {get_param: allow_from}

  master_port:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: network}
      fixed_ips: [{subnet: {get_resource: subnet}}]
      security_groups: [{get_resource: firewall}]

  api_ip:
    type: OS::Neutron::FloatingIP
    depends_on: uplink
    properties: {floating_network: {get_param: external_network}, port_id: {get_resource: master_port}}

  master:
    type: server.hot.yaml
    properties:
      name: {list_join: ["-", [{get_param: name}, master, "1"]]}
      image: {get_param: image}
      flavor: {if: [has_master_flavor, {get_param: master_flavor}, {get_param: flavor}]}
      key_pair: {get_param: key_pair}
      networks: [{port: {get_resource: master_port}}]
      signal: {get_param: signal}
      script:
        str_replace:
          template: {get_file: master.sh}
          params:
            "@CA_CERTIFICATE@": {get_param: ca_certificate}
            "@CA_KEY@": {get_param: ca_key}
            "@TOKEN@": {get_param: token}
            "@ADDRESS@": {get_attr: [master_port, fixed_ips, 0, ip_address]}
            "@PUBLIC_ADDRESS@": {get_attr: [api_ip, floating_ip_address]}
            "@PORT@": {get_param: api_port}
            "@POD_CIDR@": {get_param: pod_cidr}
            "@POD_NETWORK@": {get_param: pod_network}

  nodes:
    type: OS::Heat::ResourceGroup
    depends_on: uplink
    properties:
      count: {get_param: node_count}
      removal_policies: [{resource_list: {get_param: removed_nodes}}]
      # Otherwise the list only grows, and a number could not be used again.
      removal_policies_mode: update
      resource_def:
        type: server.hot.yaml
        properties:
          name: {list_join: ["-", [{get_param: name}, server, "%index%"]]}
          image: {get_param: image}
          flavor: {get_param: flavor}
          key_pair: {get_param: key_pair}
          networks: [{subnet: {get_resource: subnet}}]
          security_groups: [{get_resource: firewall}]
          signal: {get_param: signal}
          script:
            str_replace:
              template: {get_file: node.sh}
              params:
                "@NAME@": {get_param: name}
                "@INDEX@": "%index%"
                "@CA_CERTIFICATE@": {get_param: ca_certificate}
                "@TOKEN@": {get_param: token}
                "@ADDRESS@": {get_attr: [master_port, fixed_ips, 0, ip_address]}
                "@PORT@": {get_param: api_port}

outputs:
  api_address:
    value:
      str_replace:
        template: https://ADDRESS:PORT
        params: {ADDRESS: {get_attr: [api_ip, floating_ip_address]}, PORT: {get_param: api_port}}
  master_addresses:
    value: [{get_attr: [master_port, fixed_ips, 0, ip_address]}]
  node_addresses:
    value: {get_attr: [nodes, networks, {get_resource: network}, 0]}
