# The public surface of Encamp 0.1.0, made by survey.py. Do not edit it by hand.
blazar routes: ['DELETE /v1/leases/{id}', 'DELETE /v1/os-hosts/{id}', 'DELETE /v1/{id:path}', GET /v1/leases, 'GET /v1/leases/{id}',
  GET /v1/os-hosts, GET /v1/os-hosts/allocations, GET /v1/os-hosts/properties, 'GET /v1/os-hosts/{id}', 'GET /v1/os-hosts/{id}/allocation',
  'GET /v1/{id:path}', 'PATCH /v1/os-hosts/properties/{id}', 'PATCH /v1/{id:path}', POST /v1/leases, POST /v1/os-hosts, 'POST
    /v1/{id:path}', 'PUT /v1/leases/{id}', 'PUT /v1/os-hosts/{id}', 'PUT /v1/{id:path}']
command encamp: [--version, audit, check, completion, copy-state, cp, do, doctor, down, events, exec, extend, gc, init, list,
  move, mrack, output, password, plan, pool, run, scale, schema, serve, sign, ssh, start, status, stop, token, up, worker]
command encamp audit: [--database VALUE, --database from $ENCAMP_DATABASE, --json, --limit VALUE]
command encamp check: [--env VALUE, --file VALUE, --json, --var VALUE, --var repeats, -e VALUE, -f VALUE]
command encamp completion: [argument 1, argument 1 bash, argument 1 fish, argument 1 zsh, requires argument 1]
command encamp copy-state: [--database VALUE, --database from $ENCAMP_DATABASE, --json, --key-file VALUE, requires --database]
command encamp cp: [--env VALUE, --file VALUE, -e VALUE, -f VALUE, argument 1, argument 1 repeats, argument 2, requires argument
    1, requires argument 2]
command encamp do: [--env VALUE, --file VALUE, --hosts VALUE, --hosts repeats, --json, --lock-timeout VALUE, --package VALUE,
  --var VALUE, --var repeats, -e VALUE, -f VALUE, argument 1, requires argument 1]
command encamp doctor: [--file VALUE, --json, -f VALUE]
command encamp down: [--env VALUE, --file VALUE, --id VALUE, --json, --lock-timeout VALUE, --provider VALUE, --purge, -e VALUE,
  -f VALUE]
command encamp events: [--env VALUE, --file VALUE, --follow, --json, -e VALUE, -f VALUE]
command encamp exec: [--env VALUE, --file VALUE, --json, -e VALUE, -f VALUE, argument 1, argument 2, argument 2 repeats, requires
    argument 1, requires argument 2]
command encamp extend: [--env VALUE, --file VALUE, --json, --lock-timeout VALUE, -e VALUE, -f VALUE, argument 1, requires
    argument 1]
command encamp gc: [--file VALUE, --grace VALUE, --json, --provider VALUE, --yes, -f VALUE, -y]
command encamp init: [--file VALUE, --image VALUE, -f VALUE]
command encamp list: [--json]
command encamp move: [--env VALUE, --file VALUE, --json, --lock-timeout VALUE, -e VALUE, -f VALUE, argument 1, argument 1
    repeats, requires argument 1]
command encamp mrack: [--db VALUE, --debug, --mrack-config VALUE, --provisioning-config VALUE, --version, -c VALUE, -d VALUE,
  -p VALUE, convert, destroy, eh, list, output, ssh, up]
command encamp mrack convert: [--force, --metadata VALUE, --output VALUE, --provider VALUE, -m VALUE, -o VALUE, -p VALUE]
command encamp mrack destroy: [--metadata VALUE, -m VALUE]
command encamp mrack eh: [add, clear]
command encamp mrack eh add: []
command encamp mrack eh clear: []
command encamp mrack list: []
command encamp mrack output: [--metadata VALUE, -m VALUE]
command encamp mrack ssh: [--metadata VALUE, -m VALUE, argument 1]
command encamp mrack up: [--metadata VALUE, --provider VALUE, -m VALUE, -p VALUE]
command encamp output: [--env VALUE, --file VALUE, --format VALUE, --format ansible, --format hosts, --format json, --format
    kubeconfig, --format pytest-mh, --format pytest-multihost, --format ssh-config, --json, --show-secrets, -e VALUE, -f VALUE,
  argument 1]
command encamp password: [--env VALUE, --file VALUE, -e VALUE, -f VALUE, argument 1]
command encamp plan: [--env VALUE, --file VALUE, --json, --replace VALUE, --replace repeats, --reset, --ttl VALUE, --var VALUE,
  --var repeats, -e VALUE, -f VALUE]
command encamp pool: [add, calendar, import, list, maintenance, remove, rules, set, when]
command encamp pool add: [--json, argument 1, argument 2, argument 2 repeats, requires argument 1]
command encamp pool calendar: [--for VALUE, --from VALUE, --json, --where VALUE]
command encamp pool import: [--dry-run, --file VALUE, --host VALUE, --host repeats, --json, --provider VALUE, -f VALUE, argument
    1]
command encamp pool list: [--json, --where VALUE]
command encamp pool maintenance: [--cancel VALUE, --for VALUE, --json, --reason VALUE, --start VALUE, argument 1, argument
    1 repeats]
command encamp pool remove: [--json, argument 1, argument 1 repeats, requires argument 1]
command encamp pool rules: [--json, --owner VALUE, argument 1, argument 1 repeats]
command encamp pool set: [--json, --quarantine VALUE, --release, argument 1, argument 2, argument 2 repeats, requires argument
    1]
command encamp pool when: [--after VALUE, --count VALUE, --for VALUE, --json, --provider VALUE, --where VALUE, requires --for]
command encamp run: [--env VALUE, --file VALUE, --keep-on-failure, --ttl VALUE, --var VALUE, --var repeats, -e VALUE, -f VALUE,
  argument 1, argument 1 repeats, requires argument 1]
command encamp scale: [--env VALUE, --file VALUE, --json, --lock-timeout VALUE, --remove VALUE, --remove repeats, -e VALUE,
  -f VALUE, argument 1, argument 1 repeats, requires argument 1]
command encamp schema: [--json]
command encamp serve: [--config VALUE, --config from $ENCAMP_CONFIG, --database VALUE, --database from $ENCAMP_DATABASE, --driver-client-ca
    VALUE, --driver-listen VALUE, --driver-tls-cert VALUE, --driver-tls-key VALUE, --driver-token-file VALUE, --kafka VALUE,
  --kafka-requests VALUE, --kafka-requests repeats, --key-file VALUE, --key-file from $ENCAMP_KEY_FILE, --listen VALUE, --temporal
    VALUE, --temporal from $ENCAMP_TEMPORAL, --tls-cert VALUE, --tls-key VALUE]
command encamp sign: [--cluster VALUE, --env VALUE, --file VALUE, --ttl VALUE, -e VALUE, -f VALUE, argument 1, requires argument
    1]
command encamp ssh: [--env VALUE, --file VALUE, -e VALUE, -f VALUE, argument 1, argument 2, argument 2 repeats]
command encamp start: [--env VALUE, --file VALUE, --json, --lock-timeout VALUE, -e VALUE, -f VALUE, argument 1, argument 1
    repeats]
command encamp status: [--env VALUE, --file VALUE, --json, -e VALUE, -f VALUE]
command encamp stop: [--env VALUE, --file VALUE, --json, --lock-timeout VALUE, -e VALUE, -f VALUE, argument 1, argument 1
    repeats]
command encamp token: [create, list, revoke]
command encamp token create: [--admin, --database VALUE, --database from $ENCAMP_DATABASE, --json, --note VALUE, --owner VALUE,
  --ttl VALUE, requires --owner]
command encamp token list: [--database VALUE, --database from $ENCAMP_DATABASE, --json]
command encamp token revoke: [--database VALUE, --database from $ENCAMP_DATABASE, --json, argument 1, requires argument 1]
command encamp up: [--env VALUE, --file VALUE, --json, --lock-timeout VALUE, --replace VALUE, --replace repeats, --reset,
  --ttl VALUE, --var VALUE, --var repeats, --wait, -e VALUE, -f VALUE]
command encamp worker: [--concurrency VALUE, --config VALUE, --config from $ENCAMP_CONFIG, --database VALUE, --database from
    $ENCAMP_DATABASE, --key-file VALUE, --key-file from $ENCAMP_KEY_FILE, --takeover VALUE, --temporal VALUE, --temporal from
    $ENCAMP_TEMPORAL, requires --temporal]
driver names: [ansible, kubernetes, openstack]
driver routes: [GET /management/health, 'GET /{driver}/api/driver/lifecycle/requests/{id}', 'GET /{driver}/management/health',
  HEAD /management/health, 'HEAD /{driver}/api/driver/lifecycle/requests/{id}', 'HEAD /{driver}/management/health', 'POST
    /{driver}/api/driver/lifecycle/execute', 'POST /{driver}/api/driver/references/find']
file: [bookings, capacity_wait, clusters, configure, defaults, lease, machines, name, networks, on_failure, outputs, providers,
  retries, security_groups, stacks, ttl, vars, version, volumes]
file.bookings.*: [aws, count, external, kubernetes, local, name, openstack, podman, pool, provider, static, timeout, where]
file.bookings.*.count: [max, min, requires max, requires min]
file.bookings.*.external: [may be False, may be True, may be if-exists]
file.clusters.*: [drain, machine, master, masters, node, nodes, parameters, provider, ready, requires template, template,
  timeout]
file.clusters.*.ready: [may be nodes, may be none]
file.configure: [after, files, hosts, location, name, package, playbook, retry, timeout, vars]
file.configure.location: [name, properties, type]
file.configure.retry: [deadline, every]
file.lease: [for, requires for, start, warn]
file.lease.warn: [before, run]
file.machines.*: [address, aws, booking, command, connection, count, cpus, domain, environment, external, fallback, groups,
  hostname, image, kubernetes, local, memory, name, networks, openstack, os, password, podman, pool, ports, provider, public_ip,
  ready, role, security_groups, size, ssh, static, timeout, user, user_data, vars, volumes, where]
file.machines.*.aws: [auto_public_ip, default_security_group, image_owners, imdsv1, instance_profile, keep_root_disk, key_pair,
  max_price, spot, tags, zone]
file.machines.*.connection: [may be exec, may be ssh, may be winrm]
file.machines.*.count: [max, min, requires max, requires min]
file.machines.*.external: [may be False, may be True, may be if-exists]
file.machines.*.kubernetes: [annotations, container, labels, pod, service_type, storage_class]
file.machines.*.kubernetes.service_type: [may be ClusterIP, may be LoadBalancer, may be NodePort]
file.machines.*.local: [allow_sudo]
file.machines.*.networks: [address, network, one_of, port]
file.machines.*.openstack: [availability_zone, config_drive, ip_version, key_pair, metadata, public_to, scheduler_hints, server_name]
file.machines.*.openstack.ip_version: [may be 4, may be 6]
file.machines.*.podman: [authorized_keys, binds, capabilities, devices, dns, drop_capabilities, extra_hosts, privileged, publish_ssh,
  security_options, setup, shm_size, sysctls, systemd, tmpfs]
file.machines.*.ports: [address, port, protocol, published, requires port]
file.machines.*.ports.protocol: [may be tcp, may be udp]
file.machines.*.ready: [command, may be cloud-init, may be login, may be none, requires command]
file.machines.*.ssh: [jump, key, options, port]
file.machines.*.user_data: [file, text]
file.machines.*.volumes: [boot, device, mount, size, volume]
file.networks.*: [aws, cidr, external, kubernetes, local, name, openstack, podman, pool, provider, static, timeout]
file.networks.*.aws: [tags, zone]
file.networks.*.external: [may be False, may be True, may be if-exists]
file.networks.*.kubernetes: [bridge, config, range]
file.networks.*.kubernetes.range: [end, requires end, requires start, start]
file.networks.*.openstack: [dns, ipv6_cidr, ipv6_mode, router]
file.networks.*.openstack.ipv6_mode: [may be dhcpv6-stateful, may be dhcpv6-stateless, may be slaac]
file.networks.*.podman: [internal, ipv6]
file.on_failure: [may be abort, may be keep, may be retry]
file.providers.*(aws): [defaults, endpoint, listing_lag, login_from, profile, region, spread, tags, type]
file.providers.*(aws).spread: [may be always, may be if-needed, may be never]
file.providers.*(kubernetes): [autoscaling, context, defaults, kubeconfig, namespace, server, type]
file.providers.*(local): [defaults, type]
file.providers.*(openstack): [admin_cloud, call_timeout, cloud, clouds_file, default_groups, defaults, external_network, free_pool,
  listing_lag, management_network, region, spread, type]
file.providers.*(openstack).spread: [may be always, may be if-needed, may be never]
file.providers.*(podman): [defaults, environment, socket, type]
file.providers.*(pool): [defaults, type]
file.providers.*(static): [defaults, type]
file.security_groups.*: [allow, aws, external, kubernetes, local, name, openstack, podman, pool, provider, static, timeout]
file.security_groups.*.allow: [from, port, protocol, to]
file.security_groups.*.allow.protocol: [may be icmp, may be tcp, may be udp]
file.security_groups.*.aws: [tags]
file.security_groups.*.external: [may be False, may be True, may be if-exists]
file.stacks.*: [aws, environment_files, external, kubernetes, local, name, openstack, parameters, podman, pool, provider,
  static, template, timeout]
file.stacks.*.external: [may be False, may be True, may be if-exists]
file.volumes.*: [aws, external, kubernetes, local, name, openstack, podman, pool, provider, retain, size, static, timeout]
file.volumes.*.aws: [tags, type, zone]
file.volumes.*.external: [may be False, may be True, may be if-exists]
file.volumes.*.kubernetes: [access_mode, host_path, node, storage_class]
file.volumes.*.kubernetes.access_mode: [may be ReadOnlyMany, may be ReadWriteMany, may be ReadWriteOnce, may be ReadWriteOncePod]
file.volumes.*.openstack: [availability_zone, image, type]
json of an error: [error, exits with 2]
json of an error.error: [exit_code, message, problems]
json of an error.error.problems: [file, is a list, line, message]
json of audit: [action, actor, exits with 0, is a list, number, outcome, owner, request_id, subject, time, token]
json of check: [exits with 0, name, ok, warnings]
json of check.warnings: [is a list]
json of copy-state: [database, environments, key_file]
json of do: [exits with 0, name, packages, step]
json of do.packages: [hosts, is a list, name, outputs]
json of do.packages.hosts: [is a list]
json of doctor: [exits with 0, is a list, message, name, ok, required]
json of down: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of down of a group: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs,
  owner, resources, starts, status]
json of down of a group.bookings: [is a list]
json of down of a group.clusters: [is a list]
json of down of a group.machines: [is a list]
json of down of a group.resources: [is a list]
json of down of a lease: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs,
  owner, resources, starts, status]
json of down of a lease.bookings: [is a list]
json of down of a lease.clusters: [is a list]
json of down of a lease.machines: [is a list]
json of down of a lease.resources: [is a list]
json of down.bookings: [is a list]
json of down.clusters: [is a list]
json of down.machines: [is a list]
json of down.resources: [is a list]
json of events: [exits with 0, is a list, level, message, resource, status, time]
json of exec: [exits with 0, is a list, machine, status, stderr, stdout]
json of extend: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of extend.bookings: [is a list]
json of extend.clusters: [is a list]
json of extend.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of extend.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of extend.machines.groups: [is a list]
json of extend.outputs: [address]
json of extend.resources: [external, id, is a list, key, kind, message, provider, status]
json of gc: [errors, exits with 0, garbage, providers]
json of gc.garbage: [is a list]
json of gc.providers: [is a list]
json of list: [bookings, clusters, created, exits with 0, expires, files, id, is a list, machines, message, name, outputs,
  owner, resources, starts, status]
json of list.bookings: [is a list]
json of list.clusters: [is a list]
json of list.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of list.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of list.machines.groups: [is a list]
json of list.outputs: [address]
json of list.resources: [external, id, is a list, key, kind, message, provider, status]
json of move: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of move.bookings: [hosts, is a list, key, message, status]
json of move.bookings.hosts: [is a list]
json of move.clusters: [is a list]
json of move.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of move.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of move.machines.groups: [is a list]
json of move.resources: [is a list]
json of output: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of output.bookings: [is a list]
json of output.clusters: [is a list]
json of output.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of output.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of output.machines.groups: [is a list]
json of output.outputs: [address]
json of output.resources: [external, id, is a list, key, kind, message, provider, status]
json of plan: [changes, exits with 0, name, needs_replace, overrides, unchanged, warnings]
json of plan.changes: [action, is a list, key, kind, provider, reason]
json of plan.needs_replace: [is a list]
json of plan.overrides: [is a list]
json of plan.warnings: [is a list]
json of pool add: [exits with 0, holder, message, name, owner, properties, provider, status, until]
json of pool calendar: [bookings, end, exits with 0, hosts, start]
json of pool calendar.bookings: [end, hosts, id, is a list, message, name, owner, start, status]
json of pool calendar.bookings.hosts: [is a list]
json of pool calendar.hosts: [holder, is a list, message, name, owner, properties, provider, status, until]
json of pool calendar.hosts.properties: [rack]
json of pool import: [added, exits with 0, skipped, unchanged, updated]
json of pool import.added: [is a list]
json of pool import.unchanged: [is a list]
json of pool import.updated: [is a list]
json of pool list: [exits with 0, holder, is a list, message, name, owner, properties, provider, status, until]
json of pool list.properties: [rack]
json of pool maintenance: [end, exits with 0, hosts, id, message, name, owner, start, status]
json of pool maintenance.hosts: [is a list]
json of pool remove: [exits with 0, is a list]
json of pool rules: [clean, exits with 0, gap, key, max_host_hours, max_length, owners, prepare, user]
json of pool rules.owners: [alice]
json of pool rules.owners.alice: [max_host_hours, max_length]
json of pool set: [exits with 0, holder, message, name, owner, properties, provider, status, until]
json of pool set.properties: [rack]
json of pool when: [end, exits with 0, hosts, start]
json of pool when.hosts: [is a list]
json of scale: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of scale.bookings: [is a list]
json of scale.clusters: [is a list]
json of scale.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of scale.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of scale.machines.groups: [is a list]
json of scale.resources: [external, id, is a list, key, kind, message, provider, status]
json of start: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of start.bookings: [is a list]
json of start.clusters: [is a list]
json of start.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of start.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of start.machines.groups: [is a list]
json of start.resources: [external, id, is a list, key, kind, message, provider, status]
json of status: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of status.bookings: [is a list]
json of status.clusters: [is a list]
json of status.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of status.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of status.machines.groups: [is a list]
json of status.outputs: [address]
json of status.resources: [external, id, is a list, key, kind, message, provider, status]
json of stop: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of stop.bookings: [is a list]
json of stop.clusters: [is a list]
json of stop.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of stop.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key,
  status, user]
json of stop.machines.groups: [is a list]
json of stop.resources: [external, id, is a list, key, kind, message, provider, status]
json of token create: [admin, created, exits with 0, expires, id, note, owner, status, token]
json of token list: [admin, created, exits with 0, expires, id, is a list, note, owner, status]
json of token revoke: [admin, created, exits with 0, expires, id, note, owner, status]
json of up: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status]
json of up of a group: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner,
  resources, starts, status]
json of up of a group.bookings: [is a list]
json of up of a group.clusters: [is a list]
json of up of a group.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of up of a group.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role,
  ssh_key, status, user]
json of up of a group.machines.groups: [is a list]
json of up of a group.resources: [external, id, is a list, key, kind, message, provider, status]
json of up of a lease: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs, owner,
  resources, starts, status]
json of up of a lease.bookings: [hosts, is a list, key, message, status]
json of up of a lease.bookings.hosts: [is a list]
json of up of a lease.clusters: [is a list]
json of up of a lease.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of up of a lease.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role,
  ssh_key, status, user]
json of up of a lease.machines.groups: [is a list]
json of up of a lease.resources: [is a list]
json of up of a package: [bookings, clusters, created, exits with 0, expires, files, id, machines, message, name, outputs,
  owner, resources, starts, status]
json of up of a package.bookings: [is a list]
json of up of a package.clusters: [is a list]
json of up of a package.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of up of a package.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role,
  ssh_key, status, user]
json of up of a package.machines.groups: [is a list]
json of up of a package.resources: [external, id, is a list, key, kind, message, provider, status]
json of up.bookings: [is a list]
json of up.clusters: [is a list]
json of up.files: [ansible, hosts, json, pytest-mh, pytest-multihost, ssh-config]
json of up.machines: [address, addresses, groups, hostname, id, is a list, message, name, port, provider, role, ssh_key, status,
  user]
json of up.machines.groups: [is a list]
json of up.outputs: [address]
json of up.resources: [external, id, is a list, key, kind, message, provider, status]
pytest fixtures: [encamp_env]
pytest options: [--encamp-env, --encamp-file, --encamp-var]
pytest settings: [encamp_file]
python encamp: [BusyError, CommandError, EncampError, Environment, Event, InputError, Machine, MachineStatus, NoCapacityError,
  NotFoundError, OperationError, Problem, ResourceStatus, Result, Status, aio, attach, up]
python encamp.BusyError: [exit_code, exit_code=1, is a EncampError, is a OperationError]
python encamp.CommandError: [command, exit_code, exit_code=1, is a EncampError, machine, status, stderr, stdout]
python encamp.CommandError(): [command, command at 2, machine, machine at 1, plain, requires command, requires machine, requires
    status, requires stderr, requires stdout, status, status at 3, stderr, stderr at 5, stdout, stdout at 4]
python encamp.EncampError: [exit_code, exit_code=1]
python encamp.Environment: [__enter__, do, down, expires, extend, id, inventory, machines, name, output, outputs, scale, select,
  start, status, stop]
python encamp.Environment.__enter__(): [plain]
python encamp.Environment.do(): [hosts, hosts=(), package, package=None, plain, requires step, step, step at 1, vars, vars=None]
python encamp.Environment.down(): [plain, purge, purge=False]
python encamp.Environment.extend(): [by, by at 1, plain, requires by]
python encamp.Environment.output(): [format, format at 1, format='ansible', plain]
python encamp.Environment.scale(): [count, count at 2, group, group at 1, plain, remove, remove=(), requires count, requires
    group]
python encamp.Environment.select(): [pattern, pattern at 1, plain, requires pattern]
python encamp.Environment.start(): [plain, variadic positional]
python encamp.Environment.status(): [plain]
python encamp.Environment.stop(): [plain, variadic positional]
python encamp.Event: [level, message, resource, status, time]
python encamp.Event(): [level, level at 5, level='info', message, message at 4, message='', plain, requires resource, requires
    status, requires time, resource, resource at 2, status, status at 3, time, time at 1]
python encamp.InputError: [exit_code, exit_code=2, is a EncampError, problems]
python encamp.InputError(): [plain, problems, problems at 1, requires problems]
python encamp.Machine: [address, addresses, get, groups, hostname, id, name, port, provider, put, role, run, user]
python encamp.Machine.get(): [plain, requires source, requires target, source, source at 1, target, target at 2]
python encamp.Machine.put(): [plain, requires source, requires target, source, source at 1, target, target at 2]
python encamp.Machine.run(): [check, check=True, command, command at 1, plain, requires command, stdin, stdin=None, timeout,
  timeout=None]
python encamp.MachineStatus: [address, addresses, groups, hostname, id, message, name, port, provider, role, ssh_key, status,
  to_json, user]
python encamp.MachineStatus(): [address, addresses, groups, hostname, id, message, name, plain, port, provider, requires address,
  requires addresses, requires groups, requires hostname, requires id, requires message, requires name, requires port, requires
    provider, requires role, requires ssh_key, requires status, requires user, role, ssh_key, status, user]
python encamp.MachineStatus.to_json(): [plain]
python encamp.NoCapacityError: [exit_code, exit_code=3, is a EncampError, keys, never]
python encamp.NoCapacityError(): [keys, keys=(), message, message at 1, never, never=False, plain, requires message]
python encamp.NotFoundError: [exit_code, exit_code=2, is a EncampError, is a InputError]
python encamp.NotFoundError(): [plain, problems, problems at 1, requires problems]
python encamp.OperationError: [exit_code, exit_code=1, is a EncampError]
python encamp.Problem: [file, line, message]
python encamp.Problem(): [file, file at 2, file=None, line, line at 3, line=None, message, message at 1, plain, requires message]
python encamp.ResourceStatus: [external, id, key, kind, message, provider, status, to_json]
python encamp.ResourceStatus(): [external, id, key, kind, message, plain, provider, requires external, requires id, requires
    key, requires kind, requires message, requires provider, requires status, status]
python encamp.ResourceStatus.to_json(): [plain]
python encamp.Result: [ok, status, stderr, stdout]
python encamp.Result(): [plain, requires status, requires stderr, requires stdout, status, status at 1, stderr, stderr at
    3, stdout, stdout at 2]
python encamp.Status: [bookings, clusters, created, expires, files, id, machines, message, name, outputs, owner, resources,
  starts, status, to_json]
python encamp.Status(): [bookings, bookings=<factory>, clusters, clusters=<factory>, created, created=None, expires, expires=None,
  files, files=<factory>, id, machines, machines=<factory>, message, message='', name, outputs, outputs=<factory>, owner,
  owner='', plain, requires id, requires name, requires status, resources, resources=<factory>, starts, starts=None, status]
python encamp.Status.to_json(): [plain]
python encamp.aio: [Environment, Machine, attach, up]
python encamp.aio.Environment: [__aenter__, do, down, expires, extend, id, inventory, machines, name, output, outputs, scale,
  select, start, status, stop]
python encamp.aio.Environment.__aenter__(): [async]
python encamp.aio.Environment.do(): [async, hosts, hosts=(), package, package=None, requires step, step, step at 1, vars,
  vars=None]
python encamp.aio.Environment.down(): [async, purge, purge=False]
python encamp.aio.Environment.extend(): [async, by, by at 1, requires by]
python encamp.aio.Environment.output(): [format, format at 1, format='ansible', plain]
python encamp.aio.Environment.scale(): [async, count, count at 2, group, group at 1, remove, remove=(), requires count, requires
    group]
python encamp.aio.Environment.select(): [pattern, pattern at 1, plain, requires pattern]
python encamp.aio.Environment.start(): [async, variadic positional]
python encamp.aio.Environment.status(): [async]
python encamp.aio.Environment.stop(): [async, variadic positional]
python encamp.aio.Machine: [address, addresses, get, groups, hostname, id, name, port, provider, put, role, run, user]
python encamp.aio.Machine.get(): [async, requires source, requires target, source, source at 1, target, target at 2]
python encamp.aio.Machine.put(): [async, requires source, requires target, source, source at 1, target, target at 2]
python encamp.aio.Machine.run(): [async, check, check=True, command, command at 1, requires command, stdin, stdin=None, timeout,
  timeout=None]
python encamp.aio.attach(): [home, home=None, name, name at 1, on_event, on_event=None, plain, requires name]
python encamp.aio.up(): [file, file at 1, file='.', home, home=None, name, name=None, on_event, on_event=None, plain, replace,
  replace=(), ttl, ttl=None, vars, vars=None]
python encamp.attach(): [home, home=None, name, name at 1, on_event, on_event=None, plain, requires name]
python encamp.provider: [Booking, Change, Declared, Hypervisor, Kind, Label, Lookups, Machine, Network, NoCapacityError, Observed,
  PermanentError, Phase, Provider, Query, Request, Resource, SecurityGroup, SettingError, Settings, Stack, TransientError,
  Volume, is_pending, reference]
python encamp.provider.Booking: [count, external, is a Settings, name, provider, timeout, where]
python encamp.provider.Booking.count: [max, min]
python encamp.provider.Change: [cursor, kind]
python encamp.provider.Change(): [cursor, cursor at 2, cursor=None, kind, kind at 1, plain, requires kind]
python encamp.provider.Declared: [entry, first_user, hostname, hosts, index, key, name, options, provider, public_key, read,
  settings, users]
python encamp.provider.Declared(): [entry, entry at 9, entry='', hostname, hostname at 7, hostname=None, hosts, hosts at 11,
  hosts=(), index, index at 10, index=None, key, key at 1, name, name at 2, options, options at 5, plain, provider, provider
    at 3, public_key, public_key at 8, public_key=None, read, read at 6, requires key, requires name, requires options, requires
    provider, requires read, requires settings, settings, settings at 4, users, users at 12, users=()]
python encamp.provider.Hypervisor: [healthy, name, properties, servers]
python encamp.provider.Hypervisor(): [healthy, healthy at 3, healthy=True, name, name at 1, plain, properties, properties
    at 2, requires name, requires properties, servers, servers at 4, servers=0]
python encamp.provider.Kind: [Options, adopt, booked, check, create, delete, delete_batch, delete_many, ends_with_machine,
  expand, find, idempotent, mends, observe, outputs, relabels, requires overriding create, requires overriding delete, requires
    overriding observe, stoppable, timeout, understands, updatable, update]
python encamp.provider.Kind(): [plain, provider, provider at 1, requires provider]
python encamp.provider.Kind.adopt(): [declared, declared at 1, itself, itself at 2, plain, requires declared, requires itself]
python encamp.provider.Kind.check(): [async, lookups, lookups at 2, request, request at 1, requires lookups, requires request]
python encamp.provider.Kind.create(): [async, request, request at 1, requires request]
python encamp.provider.Kind.delete(): [async, observed, observed at 1, requires observed]
python encamp.provider.Kind.delete_many(): [async, batch, batch at 1, requires batch]
python encamp.provider.Kind.expand(): [declared, declared at 1, plain, requires declared]
python encamp.provider.Kind.find(): [async, request, request at 1, requires request]
python encamp.provider.Kind.observe(): [async, query, query at 1, requires query]
python encamp.provider.Kind.update(): [async, observed, observed at 2, request, request at 1, requires observed, requires
    request]
python encamp.provider.Label: [ENV, ENV=encamp.env, EXPIRES, EXPIRES=encamp.expires, ID, ID=encamp.id, OWNER, OWNER=encamp.owner,
  RESOURCE, RESOURCE=encamp.resource, RETAIN, RETAIN=encamp.retain, STORE, STORE=encamp.store, TOKEN, TOKEN=encamp.token]
python encamp.provider.Lookups: [dry_run, held, once, pin, progress]
python encamp.provider.Lookups.once(): [ask, ask at 2, async, requires ask, requires what, timeout, timeout at 3, timeout=None,
  what, what at 1]
python encamp.provider.Lookups.pin(): [async, find, find at 3, name, name at 2, requires find, requires name, requires what,
  timeout, timeout at 4, timeout=None, what, what at 1]
python encamp.provider.Lookups.progress(): [message, message at 1, plain, requires message]
python encamp.provider.Machine: [address, booking, command, connection, count, cpus, domain, environment, external, fallback,
  groups, hostname, image, is a Settings, memory, name, networks, os, password, ports, provider, public_ip, ready, role, security_groups,
  size, ssh, timeout, user, user_data, vars, volumes, where]
python encamp.provider.Machine.count: [max, min]
python encamp.provider.Machine.networks: [address, network, one_of, port]
python encamp.provider.Machine.ports: [address, port, protocol, published]
python encamp.provider.Machine.ready: [command]
python encamp.provider.Machine.ssh: [jump, key, options, port]
python encamp.provider.Machine.user_data: [file, text]
python encamp.provider.Machine.volumes: [boot, device, mount, size, volume]
python encamp.provider.Network: [cidr, external, is a Settings, name, provider, timeout]
python encamp.provider.NoCapacityError: [exit_code, exit_code=3, is a EncampError]
python encamp.provider.NoCapacityError(): [keys, keys=(), message, message at 1, never, never=False, plain, requires message]
python encamp.provider.Observed: [error, id, labels, message, outputs, phase, raw]
python encamp.provider.Observed(): [error, error at 6, error=None, id, id at 1, labels, labels at 3, labels=<factory>, message,
  message at 5, message='', outputs, outputs at 4, outputs=None, phase, phase at 2, plain, raw, raw at 7, raw=None, requires
    id, requires phase]
python encamp.provider.PermanentError: [exit_code, exit_code=1, is a EncampError]
python encamp.provider.Phase: [DELETING=deleting, FAILED=failed, INCOMPLETE=incomplete, PENDING=pending, READY=ready, STOPPED=stopped]
python encamp.provider.Provider: [Options, admit, call_timeout, changes, close, concurrency, connections, delete_concurrency,
  diagnose, enrol, grace, hypervisors, kinds, notice, pace, patience, place, requires overriding diagnose, withdraw]
python encamp.provider.Provider(): [home, home at 2, options, options at 1, plain, requires home, requires options]
python encamp.provider.Provider.admit(): [async, lookups, lookups at 2, requests, requests at 1, requires lookups, requires
    requests]
python encamp.provider.Provider.changes(): [cursor, cursor at 2, labels, labels at 1, plain, requires cursor, requires labels]
python encamp.provider.Provider.close(): [async]
python encamp.provider.Provider.diagnose(): [async]
python encamp.provider.Provider.enrol(): [async, names, names at 1, requires names]
python encamp.provider.Provider.hypervisors(): [async]
python encamp.provider.Provider.withdraw(): [async, names, names at 1, requires names]
python encamp.provider.Query: [expected, labels, outputs]
python encamp.provider.Query(): [expected, expected at 2, expected=(), labels, labels at 1, outputs, outputs at 3, outputs=True,
  plain, requires labels]
python encamp.provider.Request: [changed, id, key, kind, labels, name, resolved, running, spec, token]
python encamp.provider.Request(): [changed, changed at 10, changed=frozenset(), id, id at 9, id=None, key, key at 1, kind,
  kind at 2, labels, labels at 5, name, name at 3, plain, requires key, requires kind, requires labels, requires name, requires
    spec, requires token, resolved, resolved at 7, resolved=<factory>, running, running at 8, running=True, spec, spec at
    6, token, token at 4]
python encamp.provider.Resource: [external, key, kind, part_of, spec, uses]
python encamp.provider.Resource(): [external, external at 6, external=False, key, key at 1, kind, kind at 2, part_of, part_of
    at 5, part_of=None, plain, requires key, requires kind, spec, spec at 3, spec=<factory>, uses, uses at 4, uses=()]
python encamp.provider.SecurityGroup: [allow, external, is a Settings, name, provider, timeout]
python encamp.provider.SecurityGroup.allow: [port, protocol, source, to]
python encamp.provider.SettingError: [exit_code, exit_code=2, is a EncampError, setting]
python encamp.provider.SettingError(): [message, message at 2, plain, requires message, requires setting, setting, setting
    at 1]
python encamp.provider.Settings: []
python encamp.provider.Stack: [environment_files, external, is a Settings, name, parameters, provider, template, timeout]
python encamp.provider.TransientError: [exit_code, exit_code=1, is a EncampError, refused, retry_after]
python encamp.provider.TransientError(): [message, message at 1, plain, refused, refused=False, requires message, retry_after,
  retry_after=None]
python encamp.provider.Volume: [external, is a Settings, name, provider, retain, size, timeout]
python encamp.provider.is_pending(): [plain, requires value, value, value at 1]
python encamp.provider.reference(): [key, key at 1, output, output at 2, output='id', plain, requires key]
python encamp.testing: [ProviderContract]
python encamp.testing.ProviderContract: [contract_file, contract_provider, contract_trial, file, provider, test_a_missing_external_resource_is_bad_input,
  test_any_call_may_lose_its_reply_through_up_stop_start_extend_and_down, test_everything_is_labelled_from_its_create_and_nothing_outlives_down,
  test_using_or_erasing_one_environment_leaves_another_untouched]
python encamp.up(): [file, file at 1, file='.', home, home=None, name, name=None, on_event, on_event=None, plain, replace,
  replace=(), ttl, ttl=None, vars, vars=None]
route DELETE /api/v1/environments/{name}: [answers 202, header Idempotency-Key, path name, query owner, query purge, requires
    path name]
route DELETE /api/v1/environments/{name} answer: [action, actor, created, environment, error, finished, id, owner, report,
  result, started, status]
route DELETE /api/v1/environments/{name} answer.error: [code, exit_code, message, never, problems, request_id]
route DELETE /api/v1/environments/{name} answer.error.problems: [file, line, message]
route DELETE /api/v1/environments/{name} answer.result: [bookings, clusters, created, expires, files, id, machines, message,
  name, outputs, owner, resources, starts, status]
route DELETE /api/v1/environments/{name} answer.result.bookings: [hosts, key, message, status]
route DELETE /api/v1/environments/{name} answer.result.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route DELETE /api/v1/environments/{name} answer.result.clusters.masters: [actual, wanted]
route DELETE /api/v1/environments/{name} answer.result.clusters.nodes: [actual, wanted]
route DELETE /api/v1/environments/{name} answer.result.machines: [address, addresses, groups, hostname, id, message, name,
  port, provider, role, ssh_key, status, user]
route DELETE /api/v1/environments/{name} answer.result.resources: [external, id, key, kind, message, provider, status]
route DELETE /api/v1/environments/{name} answer.status: [may be cancelled, may be failed, may be queued, may be running, may
    be succeeded]
route DELETE /api/v1/environments/{name}/tether: [answers 204, path name, query owner, requires path name]
route DELETE /api/v1/pool/maintenance/{window}: [answers 200, path window, query owner, requires path window]
route DELETE /api/v1/pool/maintenance/{window} answer: [end, hosts, id, message, name, owner, start, status]
route DELETE /api/v1/tokens/{token}: [answers 200, path token, query owner, requires path token]
route DELETE /api/v1/tokens/{token} answer: [admin, created, expires, id, note, owner, status, token]
route DELETE /api/v1/tokens/{token} answer.status: [may be expired, may be revoked, may be valid]
route GET /api/v1/audit: [answers 200, query cursor, query everybody, query limit, query owner]
route GET /api/v1/audit answer: [items, next]
route GET /api/v1/audit answer.items: [action, actor, number, outcome, owner, request_id, subject, time, token]
route GET /api/v1/bookings: [answers 200, query cursor, query limit, query owner]
route GET /api/v1/bookings answer: [items, next]
route GET /api/v1/bookings answer.items: [end, hosts, id, message, name, owner, start, status]
route GET /api/v1/environments: [answers 200, query cursor, query everybody, query limit, query observe, query owner]
route GET /api/v1/environments answer: [items, next]
route GET /api/v1/environments answer.items: [bookings, clusters, created, expires, files, id, machines, message, name, outputs,
  owner, resources, starts, status]
route GET /api/v1/environments answer.items.bookings: [hosts, key, message, status]
route GET /api/v1/environments answer.items.clusters: [api_address, master_addresses, masters, name, node_addresses, nodes,
  reason, status, template]
route GET /api/v1/environments answer.items.clusters.masters: [actual, wanted]
route GET /api/v1/environments answer.items.clusters.nodes: [actual, wanted]
route GET /api/v1/environments answer.items.machines: [address, addresses, groups, hostname, id, message, name, port, provider,
  role, ssh_key, status, user]
route GET /api/v1/environments answer.items.resources: [external, id, key, kind, message, provider, status]
route GET /api/v1/environments/{name}: [answers 200, path name, query observe, query owner, requires path name]
route GET /api/v1/environments/{name} answer: [bookings, clusters, created, expires, files, id, machines, message, name, outputs,
  owner, resources, starts, status]
route GET /api/v1/environments/{name} answer.bookings: [hosts, key, message, status]
route GET /api/v1/environments/{name} answer.clusters: [api_address, master_addresses, masters, name, node_addresses, nodes,
  reason, status, template]
route GET /api/v1/environments/{name} answer.clusters.masters: [actual, wanted]
route GET /api/v1/environments/{name} answer.clusters.nodes: [actual, wanted]
route GET /api/v1/environments/{name} answer.machines: [address, addresses, groups, hostname, id, message, name, port, provider,
  role, ssh_key, status, user]
route GET /api/v1/environments/{name} answer.resources: [external, id, key, kind, message, provider, status]
route GET /api/v1/environments/{name}/events: [answers 200, path name, query cursor, query limit, query owner, requires path
    name]
route GET /api/v1/environments/{name}/events answer: [items, next]
route GET /api/v1/environments/{name}/events answer.items: [level, message, number, resource, status, time]
route GET /api/v1/environments/{name}/events/stream: [answers 200, header last-event-id, path name, query cursor, query owner,
  requires path name]
route GET /api/v1/environments/{name}/kubeconfig: [answers 200, path name, query owner, requires path name]
route GET /api/v1/environments/{name}/logins: [answers 200, path name, query owner, requires path name]
route GET /api/v1/environments/{name}/logins answer: [folder, hosts, keys, outputs, secrets, status]
route GET /api/v1/environments/{name}/logins answer.hosts: [addresses, disposable, domain, groups, hostname, id, name, os,
  provider, role, route, unprivileged, variables]
route GET /api/v1/environments/{name}/logins answer.hosts.route: [address, bridge, bridge_script, connection, jump, key, options,
  password, personal, port, user]
route GET /api/v1/environments/{name}/logins answer.status: [bookings, clusters, created, expires, files, id, machines, message,
  name, outputs, owner, resources, starts, status]
route GET /api/v1/environments/{name}/logins answer.status.bookings: [hosts, key, message, status]
route GET /api/v1/environments/{name}/logins answer.status.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route GET /api/v1/environments/{name}/logins answer.status.clusters.masters: [actual, wanted]
route GET /api/v1/environments/{name}/logins answer.status.clusters.nodes: [actual, wanted]
route GET /api/v1/environments/{name}/logins answer.status.machines: [address, addresses, groups, hostname, id, message, name,
  port, provider, role, ssh_key, status, user]
route GET /api/v1/environments/{name}/logins answer.status.resources: [external, id, key, kind, message, provider, status]
route GET /api/v1/environments/{name}/outputs: [answers 200, path name, query owner, query secrets, requires path name]
route GET /api/v1/environments/{name}/resources: [answers 200, path name, query cursor, query limit, query owner, requires
    path name]
route GET /api/v1/environments/{name}/resources answer: [items, next]
route GET /api/v1/environments/{name}/resources answer.items: [after, external, id, key, kind, message, provider, status]
route GET /api/v1/me: [answers 200, query owner]
route GET /api/v1/me answer: [admin, allow, limits, owner, providers]
route GET /api/v1/operations: [answers 200, query cursor, query environment, query limit, query owner]
route GET /api/v1/operations answer: [items, next]
route GET /api/v1/operations answer.items: [action, actor, created, environment, error, finished, id, owner, report, result,
  started, status]
route GET /api/v1/operations answer.items.error: [code, exit_code, message, never, problems, request_id]
route GET /api/v1/operations answer.items.error.problems: [file, line, message]
route GET /api/v1/operations answer.items.result: [bookings, clusters, created, expires, files, id, machines, message, name,
  outputs, owner, resources, starts, status]
route GET /api/v1/operations answer.items.result.bookings: [hosts, key, message, status]
route GET /api/v1/operations answer.items.result.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route GET /api/v1/operations answer.items.result.clusters.masters: [actual, wanted]
route GET /api/v1/operations answer.items.result.clusters.nodes: [actual, wanted]
route GET /api/v1/operations answer.items.result.machines: [address, addresses, groups, hostname, id, message, name, port,
  provider, role, ssh_key, status, user]
route GET /api/v1/operations answer.items.result.resources: [external, id, key, kind, message, provider, status]
route GET /api/v1/operations answer.items.status: [may be cancelled, may be failed, may be queued, may be running, may be
    succeeded]
route GET /api/v1/operations/{operation}: [answers 200, path operation, query owner, query wait, requires path operation]
route GET /api/v1/operations/{operation} answer: [action, actor, created, environment, error, finished, id, owner, report,
  result, started, status]
route GET /api/v1/operations/{operation} answer.error: [code, exit_code, message, never, problems, request_id]
route GET /api/v1/operations/{operation} answer.error.problems: [file, line, message]
route GET /api/v1/operations/{operation} answer.result: [bookings, clusters, created, expires, files, id, machines, message,
  name, outputs, owner, resources, starts, status]
route GET /api/v1/operations/{operation} answer.result.bookings: [hosts, key, message, status]
route GET /api/v1/operations/{operation} answer.result.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route GET /api/v1/operations/{operation} answer.result.clusters.masters: [actual, wanted]
route GET /api/v1/operations/{operation} answer.result.clusters.nodes: [actual, wanted]
route GET /api/v1/operations/{operation} answer.result.machines: [address, addresses, groups, hostname, id, message, name,
  port, provider, role, ssh_key, status, user]
route GET /api/v1/operations/{operation} answer.result.resources: [external, id, key, kind, message, provider, status]
route GET /api/v1/operations/{operation} answer.status: [may be cancelled, may be failed, may be queued, may be running, may
    be succeeded]
route GET /api/v1/operations/{operation}/progress: [answers 200, path operation, query after, query owner, query wait, requires
    path operation]
route GET /api/v1/operations/{operation}/progress answer: [events, more, operation]
route GET /api/v1/operations/{operation}/progress answer.events: [level, message, number, resource, status, time]
route GET /api/v1/operations/{operation}/progress answer.operation: [action, actor, created, environment, error, finished,
  id, owner, report, result, started, status]
route GET /api/v1/operations/{operation}/progress answer.operation.error: [code, exit_code, message, never, problems, request_id]
route GET /api/v1/operations/{operation}/progress answer.operation.error.problems: [file, line, message]
route GET /api/v1/operations/{operation}/progress answer.operation.result: [bookings, clusters, created, expires, files, id,
  machines, message, name, outputs, owner, resources, starts, status]
route GET /api/v1/operations/{operation}/progress answer.operation.result.bookings: [hosts, key, message, status]
route GET /api/v1/operations/{operation}/progress answer.operation.result.clusters: [api_address, master_addresses, masters,
  name, node_addresses, nodes, reason, status, template]
route GET /api/v1/operations/{operation}/progress answer.operation.result.clusters.masters: [actual, wanted]
route GET /api/v1/operations/{operation}/progress answer.operation.result.clusters.nodes: [actual, wanted]
route GET /api/v1/operations/{operation}/progress answer.operation.result.machines: [address, addresses, groups, hostname,
  id, message, name, port, provider, role, ssh_key, status, user]
route GET /api/v1/operations/{operation}/progress answer.operation.result.resources: [external, id, key, kind, message, provider,
  status]
route GET /api/v1/operations/{operation}/progress answer.operation.status: [may be cancelled, may be failed, may be queued,
  may be running, may be succeeded]
route GET /api/v1/origins: [answers 200, query cursor, query limit, query name, query owner]
route GET /api/v1/origins answer: [items, next]
route GET /api/v1/origins answer.items: [id, name, named, source, status, updated]
route GET /api/v1/pool/calendar: [answers 200, query length, query owner, query start, query where]
route GET /api/v1/pool/calendar answer: [bookings, end, hosts, start]
route GET /api/v1/pool/calendar answer.bookings: [end, hosts, id, message, name, owner, start, status]
route GET /api/v1/pool/calendar answer.hosts: [holder, message, name, owner, properties, provider, status, until]
route GET /api/v1/pool/hosts: [answers 200, query cursor, query limit, query owner, query where]
route GET /api/v1/pool/hosts answer: [items, next]
route GET /api/v1/pool/hosts answer.items: [holder, message, name, owner, properties, provider, status, until]
route GET /api/v1/pool/rules: [answers 200, query owner]
route GET /api/v1/pool/rules answer: [clean, gap, key, max_host_hours, max_length, owners, prepare, user]
route GET /api/v1/pool/rules answer.owners.*: [max_host_hours, max_length]
route GET /api/v1/pool/when: [answers 200, query after, query count, query length, query owner, query provider, query where,
  requires query length]
route GET /api/v1/pool/when answer: [end, hosts, start]
route GET /api/v1/providers: [answers 200, query owner]
route GET /api/v1/providers answer: [message, name, ok, required]
route GET /api/v1/tokens: [answers 200, query cursor, query everybody, query limit, query owner]
route GET /api/v1/tokens answer: [items, next]
route GET /api/v1/tokens answer.items: [admin, created, expires, id, note, owner, status, token]
route GET /api/v1/tokens answer.items.status: [may be expired, may be revoked, may be valid]
route GET /healthz: [answers 200]
route PATCH /api/v1/pool/hosts/{host}: [answers 200, path host, query owner, requires a body, requires path host]
route PATCH /api/v1/pool/hosts/{host} answer: [holder, message, name, owner, properties, provider, status, until]
route PATCH /api/v1/pool/hosts/{host} body: [properties, quarantine, release]
route PATCH /api/v1/pool/rules: [answers 200, query owner, requires a body]
route PATCH /api/v1/pool/rules answer: [clean, gap, key, max_host_hours, max_length, owners, prepare, user]
route PATCH /api/v1/pool/rules answer.owners.*: [max_host_hours, max_length]
route PATCH /api/v1/pool/rules body: [changes, owner, requires changes]
route POST /api/v1/environments/{name}/certificates: [answers 200, path name, query owner, requires a body, requires path
    name]
route POST /api/v1/environments/{name}/certificates answer: [certificate]
route POST /api/v1/environments/{name}/certificates body: [cluster, request, requires request, ttl]
route POST /api/v1/environments/{name}/needs: [answers 200, path name, query owner, requires a body, requires path name]
route POST /api/v1/environments/{name}/needs answer: [globs, kind, path]
route POST /api/v1/environments/{name}/needs answer.kind: [may be file, may be folder, may be playbook]
route POST /api/v1/environments/{name}/needs body: [bundle, env, file, file_name, named, replace, requires file, reset, source,
  time_zone, ttl, vars]
route POST /api/v1/environments/{name}/operations: [answers 202, header Idempotency-Key, path name, query owner, requires
    a body, requires path name]
route POST /api/v1/environments/{name}/operations answer: [action, actor, created, environment, error, finished, id, owner,
  report, result, started, status]
route POST /api/v1/environments/{name}/operations answer.error: [code, exit_code, message, never, problems, request_id]
route POST /api/v1/environments/{name}/operations answer.error.problems: [file, line, message]
route POST /api/v1/environments/{name}/operations answer.result: [bookings, clusters, created, expires, files, id, machines,
  message, name, outputs, owner, resources, starts, status]
route POST /api/v1/environments/{name}/operations answer.result.bookings: [hosts, key, message, status]
route POST /api/v1/environments/{name}/operations answer.result.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route POST /api/v1/environments/{name}/operations answer.result.clusters.masters: [actual, wanted]
route POST /api/v1/environments/{name}/operations answer.result.clusters.nodes: [actual, wanted]
route POST /api/v1/environments/{name}/operations answer.result.machines: [address, addresses, groups, hostname, id, message,
  name, port, provider, role, ssh_key, status, user]
route POST /api/v1/environments/{name}/operations answer.result.resources: [external, id, key, kind, message, provider, status]
route POST /api/v1/environments/{name}/operations answer.status: [may be cancelled, may be failed, may be queued, may be running,
  may be succeeded]
route POST /api/v1/environments/{name}/operations body: [action, patterns, requires action]
route POST /api/v1/environments/{name}/operations body(do): [action, hosts, package, requires action, requires step, step,
  vars]
route POST /api/v1/environments/{name}/operations body(down): [action, purge, requires action]
route POST /api/v1/environments/{name}/operations body(extend): [action, by, requires action, requires by]
route POST /api/v1/environments/{name}/operations body(move): [action, requires action, requires start, start]
route POST /api/v1/environments/{name}/operations body(scale): [action, counts, remove, requires action, requires counts]
route POST /api/v1/environments/{name}/operations body(up): [action, bundle, env, file, file_name, keep_on_failure, named,
  replace, requires file, reset, source, tethered, time_zone, ttl, undo_if_cancelled, vars]
route POST /api/v1/environments/{name}/operations body.action: [may be start, may be stop]
route POST /api/v1/environments/{name}/plan: [answers 200, path name, query owner, requires a body, requires path name]
route POST /api/v1/environments/{name}/plan answer: [changes, name, needs_replace, overrides, unchanged, warnings]
route POST /api/v1/environments/{name}/plan answer.changes: [action, key, kind, provider, reason]
route POST /api/v1/environments/{name}/plan body: [bundle, env, file, file_name, named, replace, requires file, reset, source,
  time_zone, ttl, vars]
route POST /api/v1/gc: [answers 200, query owner, requires a body]
route POST /api/v1/gc answer: [errors, garbage, providers]
route POST /api/v1/gc answer.garbage: [error, id, name, provider, reason, removed, resources]
route POST /api/v1/gc body: [grace, provider, remove]
route POST /api/v1/gc/erase: [answers 200, query owner, requires a body]
route POST /api/v1/gc/erase body: [id, provider, purge, requires id, requires provider]
route POST /api/v1/operations/{operation}/cancel: [answers 202, path operation, query owner, requires path operation]
route POST /api/v1/operations/{operation}/cancel answer: [action, actor, created, environment, error, finished, id, owner,
  report, result, started, status]
route POST /api/v1/operations/{operation}/cancel answer.error: [code, exit_code, message, never, problems, request_id]
route POST /api/v1/operations/{operation}/cancel answer.error.problems: [file, line, message]
route POST /api/v1/operations/{operation}/cancel answer.result: [bookings, clusters, created, expires, files, id, machines,
  message, name, outputs, owner, resources, starts, status]
route POST /api/v1/operations/{operation}/cancel answer.result.bookings: [hosts, key, message, status]
route POST /api/v1/operations/{operation}/cancel answer.result.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route POST /api/v1/operations/{operation}/cancel answer.result.clusters.masters: [actual, wanted]
route POST /api/v1/operations/{operation}/cancel answer.result.clusters.nodes: [actual, wanted]
route POST /api/v1/operations/{operation}/cancel answer.result.machines: [address, addresses, groups, hostname, id, message,
  name, port, provider, role, ssh_key, status, user]
route POST /api/v1/operations/{operation}/cancel answer.result.resources: [external, id, key, kind, message, provider, status]
route POST /api/v1/operations/{operation}/cancel answer.status: [may be cancelled, may be failed, may be queued, may be running,
  may be succeeded]
route POST /api/v1/pool/healing: [answers 200, query owner]
route POST /api/v1/pool/hosts: [answers 201, query owner, requires a body]
route POST /api/v1/pool/hosts answer: [holder, message, name, owner, properties, provider, status, until]
route POST /api/v1/pool/hosts body: [name, properties, requires name]
route POST /api/v1/pool/hypervisors: [answers 200, query owner, requires a body]
route POST /api/v1/pool/hypervisors answer: [added, skipped, unchanged, updated]
route POST /api/v1/pool/hypervisors body: [dry_run, names, provider, requires provider]
route POST /api/v1/pool/imports: [answers 200, query owner, requires a body]
route POST /api/v1/pool/imports answer: [added, skipped, unchanged, updated]
route POST /api/v1/pool/imports body: [dry_run, hosts, requires hosts]
route POST /api/v1/pool/maintenance: [answers 201, query owner, requires a body]
route POST /api/v1/pool/maintenance answer: [end, hosts, id, message, name, owner, start, status]
route POST /api/v1/pool/maintenance body: [length, names, reason, requires length, requires names, requires start, start]
route POST /api/v1/pool/removals: [answers 200, query owner, requires a body]
route POST /api/v1/pool/removals body: [names, requires names]
route POST /api/v1/tokens: [answers 201, query owner, requires a body]
route POST /api/v1/tokens answer: [admin, created, expires, id, note, owner, status, token]
route POST /api/v1/tokens answer.status: [may be expired, may be revoked, may be valid]
route POST /api/v1/tokens body: [admin, note, owner, requires owner, ttl]
route PUT /api/v1/environments/{name}: [answers 202, header Idempotency-Key, path name, query owner, requires a body, requires
    path name]
route PUT /api/v1/environments/{name} answer: [action, actor, created, environment, error, finished, id, owner, report, result,
  started, status]
route PUT /api/v1/environments/{name} answer.error: [code, exit_code, message, never, problems, request_id]
route PUT /api/v1/environments/{name} answer.error.problems: [file, line, message]
route PUT /api/v1/environments/{name} answer.result: [bookings, clusters, created, expires, files, id, machines, message,
  name, outputs, owner, resources, starts, status]
route PUT /api/v1/environments/{name} answer.result.bookings: [hosts, key, message, status]
route PUT /api/v1/environments/{name} answer.result.clusters: [api_address, master_addresses, masters, name, node_addresses,
  nodes, reason, status, template]
route PUT /api/v1/environments/{name} answer.result.clusters.masters: [actual, wanted]
route PUT /api/v1/environments/{name} answer.result.clusters.nodes: [actual, wanted]
route PUT /api/v1/environments/{name} answer.result.machines: [address, addresses, groups, hostname, id, message, name, port,
  provider, role, ssh_key, status, user]
route PUT /api/v1/environments/{name} answer.result.resources: [external, id, key, kind, message, provider, status]
route PUT /api/v1/environments/{name} answer.status: [may be cancelled, may be failed, may be queued, may be running, may
    be succeeded]
route PUT /api/v1/environments/{name} body(up): [action, bundle, env, file, file_name, keep_on_failure, named, replace, requires
    file, reset, source, tethered, time_zone, ttl, undo_if_cancelled, vars]
route PUT /api/v1/environments/{name}/tether: [answers 200, path name, query owner, requires path name]
route PUT /api/v1/environments/{name}/tether answer: [timeout]
route failure: [error]
route failure.error: [code, exit_code, message, never, problems, request_id]
route failure.error.problems: [file, line, message]
