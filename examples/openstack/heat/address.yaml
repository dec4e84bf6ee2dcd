heat_template_version: 2018-08-31

parameters:
  network: {type: string}

resources:
  port:
    type: OS::Neutron::Port
    properties: {network: {get_param: network}}

outputs:
  address: {value: {get_attr: [port, fixed_ips, 0, ip_address]}}
