$id: /schemas/provision/encamp
$schema: https://json-schema.org/draft-07/schema

type: object
additionalProperties: false
required: [how]
properties:
  how: {type: string, enum: [encamp]}
  provider: {type: string}
  image: {type: string}
  size: {type: string}
  user: {type: string}
  machine: {type: object}
  file: {type: string}
  ttl: {type: string}

  name: {type: string}
  summary: {type: string}
  become: {type: boolean}
  order: {$ref: "/schemas/core#/definitions/order"}
  when: {$ref: "/schemas/common#/definitions/when"}
  role: {$ref: "/schemas/common#/definitions/role"}
  environment: {$ref: "/schemas/common#/definitions/environment"}
  ansible: {$ref: "/schemas/common#/definitions/provision_ansible"}
  hardware: {$ref: "/schemas/provision/hardware#/definitions/hardware"}
