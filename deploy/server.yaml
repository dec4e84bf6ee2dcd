# The server's settings, which every worker needs too.
providers: {}
#  lab: {type: openstack, cloud: lab}
limits:
  environments: 20
  ttl: 7d
