heat_template_version: 2018-08-31
description: Addresses kept free for machines that come later.

parameters:
  network: {type: string}
  count: {type: number}

resources:
  addresses:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: count}
      resource_def:
        type: Shop::Address
        properties: {network: {get_param: network}}

outputs:
  addresses: {value: {get_attr: [addresses, address]}}
  notice: {value: {get_file: notice.txt}}
