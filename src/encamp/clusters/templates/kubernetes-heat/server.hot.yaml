heat_template_version: wallaby
description: A server that runs a script at its boot. With `signal`, it is complete only once that has succeeded.

parameters:
  name: {type: string}
  image: {type: string}
  flavor: {type: string}
  key_pair: {type: string}
  networks: {type: json}
  security_groups: {type: comma_delimited_list, default: []}
  script: {type: string, hidden: true}
  signal: {type: boolean}

conditions:
  has_key_pair: {not: {equals: [{get_param: key_pair}, ""]}}
  signals: {get_param: signal}

resources:
  handle: {type: OS::Heat::WaitConditionHandle, condition: signals}

  server:
    type: OS::Nova::Server
    properties:
      name: {get_param: name}
      image: {get_param: image}
      flavor: {get_param: flavor}
      key_name: {if: [has_key_pair, {get_param: key_pair}, null]}
      networks: {get_param: networks}
      security_groups: {get_param: security_groups}
      user_data_format: RAW
      user_data:
        str_replace:
          template: {list_join: ["", [{get_file: start.sh}, {get_param: script}]]}
          params:
            "@SIGNAL_URL@": {if: [signals, {get_attr: [handle, endpoint]}, ""]}
            "@SIGNAL_TOKEN@": {if: [signals, {get_attr: [handle, token]}, ""]}

  boot:
    type: OS::Heat::WaitCondition
    condition: signals
    depends_on: server
    # The most that Heat takes. The cluster's `timeout` ends it sooner.
    properties: {handle: {get_resource: handle}, timeout: 43200}

outputs:
  networks:
    value: {get_attr: [server, networks]}
