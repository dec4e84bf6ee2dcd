resource_registry:
  Shop::Address: address.yaml
