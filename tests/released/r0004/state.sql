BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE allocations (
	booking VARCHAR NOT NULL, 
	slot INTEGER NOT NULL, 
	host VARCHAR NOT NULL, 
	starts BIGINT NOT NULL, 
	ends BIGINT NOT NULL, 
	PRIMARY KEY (booking, slot), 
	CONSTRAINT allocations_have_length CHECK (starts < ends), 
	FOREIGN KEY(booking) REFERENCES bookings (id) ON DELETE CASCADE, 
	FOREIGN KEY(host) REFERENCES hosts (name)
);
INSERT INTO "allocations" VALUES('ghffynswwz',1,'node-1',4071027600,4071056400);
CREATE TABLE audit (
	number INTEGER NOT NULL, 
	time FLOAT NOT NULL, 
	actor VARCHAR NOT NULL, 
	token VARCHAR, 
	action VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	subject TEXT NOT NULL, 
	outcome VARCHAR NOT NULL, 
	request_id VARCHAR, 
	PRIMARY KEY (number)
);
INSERT INTO "audit" VALUES(1,1.79835816090825390814e+09,'(operator tester)',NULL,'token.create','alice','tbgjy6dd5e','done',NULL);
CREATE TABLE blazar_leases (
	id VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE bookings (
	id VARCHAR NOT NULL, 
	environment VARCHAR, 
	name VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	starts BIGINT NOT NULL, 
	ends BIGINT NOT NULL, 
	state VARCHAR NOT NULL, 
	ask JSON NOT NULL, 
	degraded TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(environment) REFERENCES environments (id) ON DELETE CASCADE
);
INSERT INTO "bookings" VALUES('ghffynswwz','gdvh5xr9k4','booked','tester',4071027600,4071056400,'scheduled','{"key": "machines.host", "least": 1, "most": 1, "where": "", "provider": "pool"}',NULL);
CREATE TABLE drift (
	environment VARCHAR NOT NULL, 
	epoch INTEGER NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (environment), 
	FOREIGN KEY(environment) REFERENCES environments (id) ON DELETE CASCADE
);
CREATE TABLE driver_holdings (
	subject VARCHAR NOT NULL, 
	objects JSON NOT NULL, 
	PRIMARY KEY (subject)
);
CREATE TABLE driver_operations (
	id VARCHAR NOT NULL, 
	driver VARCHAR NOT NULL, 
	subject VARCHAR NOT NULL, 
	created FLOAT NOT NULL, 
	finished FLOAT, 
	request BLOB, 
	result BLOB, 
	PRIMARY KEY (id)
);
CREATE TABLE driver_outbox (
	id VARCHAR NOT NULL, 
	created FLOAT NOT NULL, 
	message BLOB NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE environments (
	id VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	status VARCHAR NOT NULL, 
	expires FLOAT, 
	epoch INTEGER NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT one_name_per_owner UNIQUE (owner, name)
);
INSERT INTO "environments" VALUES('ft8fhah4v8','tester','lab','ready',NULL,1,'{"created": 1798358126.4925756, "updated": 1798358141.518706, "source": "{base}/project/encamp.yaml", "named": false, "tethered": false, "ttl": null, "manifest": {"document": {"name": "lab", "providers": {"main": {"type": "memory"}}, "defaults": {"provider": "main", "ready": "none"}, "networks": {"backend": {}}, "volumes": {"data": {"size": "1GiB", "retain": true}}, "machines": {"db": {"networks": ["backend"], "volumes": [{"volume": "data"}], "vars": {"owner": "Zo\u00eb"}}, "web": {"count": 2, "networks": ["backend"]}}, "configure": [{"playbook": "playbooks/site.yml", "vars": {"word": "hush-hush"}}, {"package": "app", "hosts": "web"}], "outputs": {"said": "${configure.site.outputs.said}"}}, "directory": "{base}/project", "bundle": {"digests": {"playbooks/site.yml": "0269be51a2a78291f19d06c459ec4e6243d05eb56769dbcd74e7bed1299298d5", "ansible.cfg": "4cb4f033ad37f20864aa2ad92df839ad497df236fe205eef247ca4b2a151b50f", "../common/settings.yml": "670a669201db101de8268877d64050582e0c2c2573eac6e78c3add95ea63e0fb", "app/Install.yml": "be4fc813c8ff1006d9c249592a8b6f4f3a85ee44a377605d554e519068085c4f"}, "executable": [], "playbooks": {"playbooks/site.yml": ["../common/settings.yml", "ansible.cfg", "playbooks/site.yml"], "app/": ["app/Install.yml"]}}, "sites": {"main": {"name": "main", "type": "memory", "options": {"cloud": "main"}, "made_by": null}}, "keys": {}}, "overrides": {}, "last_ready": {"manifest": {"document": {"name": "lab", "providers": {"main": {"type": "memory"}}, "defaults": {"provider": "main", "ready": "none"}, "networks": {"backend": {}}, "volumes": {"data": {"size": "1GiB", "retain": true}}, "machines": {"db": {"networks": ["backend"], "volumes": [{"volume": "data"}], "vars": {"owner": "Zo\u00eb"}}, "web": {"count": 2, "networks": ["backend"]}}, "configure": [{"playbook": "playbooks/site.yml", "vars": {"word": "hush-hush"}}, {"package": "app", "hosts": "web"}], "outputs": {"said": "${configure.site.outputs.said}"}}, "directory": "{base}/project", "bundle": {"digests": {"playbooks/site.yml": "0269be51a2a78291f19d06c459ec4e6243d05eb56769dbcd74e7bed1299298d5", "ansible.cfg": "4cb4f033ad37f20864aa2ad92df839ad497df236fe205eef247ca4b2a151b50f", "../common/settings.yml": "670a669201db101de8268877d64050582e0c2c2573eac6e78c3add95ea63e0fb", "app/Install.yml": "be4fc813c8ff1006d9c249592a8b6f4f3a85ee44a377605d554e519068085c4f"}, "executable": [], "playbooks": {"playbooks/site.yml": ["../common/settings.yml", "ansible.cfg", "playbooks/site.yml"], "app/": ["app/Install.yml"]}}, "sites": {"main": {"name": "main", "type": "memory", "options": {"cloud": "main"}, "made_by": null}}, "keys": {}}, "overrides": {}, "keys": ["networks.backend", "volumes.data", "machines.web-1", "machines.web-2", "machines.db", "attachments.db-data", "configure.site", "configure.app"]}, "sites": {"main@memory:e4a9e4d8": {"name": "main", "type": "memory", "options": {"cloud": "main"}, "made_by": null}}, "kinds": {"main@memory:e4a9e4d8": ["network", "volume", "machine", "attachment"]}, "pins": {"memory:e4a9e4d8 image linux": "image-1"}, "secrets": ["hush-hush"], "private_key": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtz\nc2gtZWQyNTUxOQAAACBct5N1RF3KuJmLhPq8VRqSyee3VxJHzV3fBz6QLMpsEgAA\nAIiE9ACyhPQAsgAAAAtzc2gtZWQyNTUxOQAAACBct5N1RF3KuJmLhPq8VRqSyee3\nVxJHzV3fBz6QLMpsEgAAAEA6ZpLxaKxgsUsBhbLP6FH4dH20fIlloMbxtQkVv79p\n7Fy3k3VEXcq4mYuE+rxVGpLJ57dXEkfNXd8HPpAsymwSAAAAAAECAwQF\n-----END OPENSSH PRIVATE KEY-----\n", "public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIFy3k3VEXcq4mYuE+rxVGpLJ57dXEkfNXd8HPpAsymwS", "rsa_keys": [], "lease": null, "starts": null, "warned": null, "booked": {}, "outputs": {"said": "hello hush-hush to 2"}, "message": ""}');
INSERT INTO "environments" VALUES('gdvh5xr9k4','tester','booked','scheduled',4071056400.0,2,'{"created": 1798358155.0435402, "updated": 1798358155.6154034, "source": "{base}/project/booked.yaml", "named": false, "tethered": false, "ttl": null, "manifest": {"document": {"name": "booked", "lease": {"start": "2099-01-02 09:00+00:00", "for": "8h"}, "machines": {"host": {"provider": "pool"}}, "providers": {}}, "directory": "{base}/project", "bundle": {"digests": {}, "executable": [], "playbooks": {}}, "sites": {"pool": {"name": "pool", "type": "pool", "options": {}, "made_by": null}}, "keys": {}}, "overrides": {}, "last_ready": null, "sites": {"pool@pool:12ae32cb": {"name": "pool", "type": "pool", "options": {}, "made_by": null}}, "kinds": {}, "pins": {}, "secrets": [], "private_key": "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAAtz\nc2gtZWQyNTUxOQAAACAvoIvn78NUlNfCB9Yun8fz1vIIqJ4rX4cQs5FAIeNNXwAA\nAIjrNDYf6zQ2HwAAAAtzc2gtZWQyNTUxOQAAACAvoIvn78NUlNfCB9Yun8fz1vII\nqJ4rX4cQs5FAIeNNXwAAAECx8dPuGV4HxuHw4qXaINnnQRggN+NsI0KwOMnLtlfJ\nWC+gi+fvw1SU18IH1i6fx/PW8gionitfhxCzkUAh401fAAAAAAECAwQF\n-----END OPENSSH PRIVATE KEY-----\n", "public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIC+gi+fvw1SU18IH1i6fx/PW8gionitfhxCzkUAh401f", "rsa_keys": [], "lease": {"start": "2099-01-02 09:00+00:00", "length": 28800.0, "warn": null}, "starts": 4071027600, "warned": null, "booked": {"machines.host": {"groups": ["host"], "numbered": false, "provider": "pool"}}, "outputs": {}, "message": "from 2099-01-02 09:00+00:00"}');
CREATE TABLE events (
	number INTEGER NOT NULL, 
	environment VARCHAR NOT NULL, 
	time FLOAT NOT NULL, 
	resource VARCHAR NOT NULL, 
	status VARCHAR NOT NULL, 
	message TEXT NOT NULL, 
	level VARCHAR NOT NULL, 
	PRIMARY KEY (number), 
	FOREIGN KEY(environment) REFERENCES environments (id) ON DELETE CASCADE
);
INSERT INTO "events" VALUES(1,'ft8fhah4v8',1.79835812687405967712e+09,'','creating','','info');
INSERT INTO "events" VALUES(2,'ft8fhah4v8',1.7983581268774826527e+09,'networks.backend','creating','','info');
INSERT INTO "events" VALUES(3,'ft8fhah4v8',1.79835812687767577166e+09,'volumes.data','creating','','info');
INSERT INTO "events" VALUES(4,'ft8fhah4v8',1.79835812690769672396e+09,'networks.backend','ready','','info');
INSERT INTO "events" VALUES(5,'ft8fhah4v8',1.79835812690779805189e+09,'volumes.data','ready','','info');
INSERT INTO "events" VALUES(6,'ft8fhah4v8',1.79835812690819525716e+09,'machines.web-1','creating','','info');
INSERT INTO "events" VALUES(7,'ft8fhah4v8',1.79835812690841388705e+09,'machines.web-2','creating','','info');
INSERT INTO "events" VALUES(8,'ft8fhah4v8',1.79835812690858125686e+09,'machines.db','creating','','info');
INSERT INTO "events" VALUES(9,'ft8fhah4v8',1.79835812692590141289e+09,'machines.web-1','ready','2001:db8::9','info');
INSERT INTO "events" VALUES(10,'ft8fhah4v8',1.79835812692599296565e+09,'machines.web-2','ready','2001:db8::11','info');
INSERT INTO "events" VALUES(11,'ft8fhah4v8',1.79835812692625284197e+09,'attachments.db-data','creating','','info');
INSERT INTO "events" VALUES(12,'ft8fhah4v8',1.798358126944647789e+09,'attachments.db-data','ready','','info');
INSERT INTO "events" VALUES(13,'ft8fhah4v8',1.79835812694484663007e+09,'machines.db','ready','2001:db8::13','info');
INSERT INTO "events" VALUES(14,'ft8fhah4v8',1.79835812694510364527e+09,'configure.site','pending','running','info');
INSERT INTO "events" VALUES(15,'ft8fhah4v8',1.79835813551241660112e+09,'configure.site','ready','ran in 9s','info');
INSERT INTO "events" VALUES(16,'ft8fhah4v8',1.79835813556487631795e+09,'configure.app','pending','running','info');
INSERT INTO "events" VALUES(17,'ft8fhah4v8',1798358141.46594,'configure.app','running','Install ran on web-1, web-2 in 6s','info');
INSERT INTO "events" VALUES(18,'ft8fhah4v8',1.79835814150971937184e+09,'configure.app','ready','ran in 6s','info');
INSERT INTO "events" VALUES(19,'ft8fhah4v8',1.79835814151862359048e+09,'','ready','','info');
INSERT INTO "events" VALUES(20,'gdvh5xr9k4',1.7983581556152219772e+09,'','scheduled','from 2099-01-02 09:00+00:00','info');
CREATE TABLE files (
	environment VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	content BLOB NOT NULL, 
	PRIMARY KEY (environment, digest), 
	FOREIGN KEY(environment) REFERENCES environments (id) ON DELETE CASCADE
);
INSERT INTO "files" VALUES('ft8fhah4v8','670a669201db101de8268877d64050582e0c2c2573eac6e78c3add95ea63e0fb',X'6772656574696E673A2068656C6C6F0A');
INSERT INTO "files" VALUES('ft8fhah4v8','4cb4f033ad37f20864aa2ad92df839ad497df236fe205eef247ca4b2a151b50f',X'5B64656661756C74735D0A726F6C65735F70617468203D20726F6C65730A');
INSERT INTO "files" VALUES('ft8fhah4v8','0269be51a2a78291f19d06c459ec4e6243d05eb56769dbcd74e7bed1299298d5',X'2D20686F7374733A20616C6C0A20206761746865725F66616374733A2066616C73650A2020766172735F66696C65733A205B2E2E2F2E2E2F636F6D6D6F6E2F73657474696E67732E796D6C5D0A2020726F6C65733A205B67726565745D0A');
INSERT INTO "files" VALUES('ft8fhah4v8','be4fc813c8ff1006d9c249592a8b6f4f3a85ee44a377605d554e519068085c4f',X'2D20686F7374733A20616C6C0A20206761746865725F66616374733A2066616C73650A20207461736B733A205B64656275673A207B7D5D0A');
CREATE TABLE holdings (
	owner VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	machines INTEGER NOT NULL, 
	PRIMARY KEY (owner, name)
);
CREATE TABLE hosts (
	name VARCHAR NOT NULL, 
	properties JSON NOT NULL, 
	quarantine TEXT, 
	created BIGINT, 
	updated BIGINT, 
	PRIMARY KEY (name)
);
INSERT INTO "hosts" VALUES('node-1','{"name": "node-1", "address": "192.0.2.11"}',NULL,1798358148,NULL);
CREATE TABLE progress (
	number INTEGER NOT NULL, 
	request INTEGER NOT NULL, 
	time FLOAT NOT NULL, 
	resource VARCHAR NOT NULL, 
	status VARCHAR NOT NULL, 
	message TEXT NOT NULL, 
	level VARCHAR NOT NULL, 
	PRIMARY KEY (number), 
	FOREIGN KEY(request) REFERENCES requests (number) ON DELETE CASCADE
);
CREATE TABLE requests (
	number INTEGER NOT NULL, 
	id VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	action VARCHAR NOT NULL, 
	actor VARCHAR NOT NULL, 
	"key" VARCHAR, 
	fingerprint VARCHAR NOT NULL, 
	status VARCHAR NOT NULL, 
	attempt INTEGER NOT NULL, 
	cancelled BOOLEAN NOT NULL, 
	created FLOAT NOT NULL, 
	started FLOAT, 
	finished FLOAT, 
	"before" JSON, 
	outcome JSON, 
	body BLOB, 
	PRIMARY KEY (number), 
	CONSTRAINT one_request_per_id UNIQUE (id), 
	CONSTRAINT one_request_per_key UNIQUE (owner, "key")
);
CREATE TABLE resources (
	environment VARCHAR NOT NULL, 
	"key" VARCHAR NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (environment, "key"), 
	FOREIGN KEY(environment) REFERENCES environments (id) ON DELETE CASCADE
);
INSERT INTO "resources" VALUES('ft8fhah4v8','networks.backend','{"kind": "network", "site": "main@memory:e4a9e4d8", "token": "dsth4he4dr", "state": "ready", "id": "network-5", "name": "lab-backend-dsth4he4dr", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "networks.backend", "encamp.token": "dsth4he4dr"}, "spec": {"cidr": null}, "resolved": {}, "outputs": {}, "after": [], "uses": [], "part_of": null, "profile": null, "facts": {}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 1, "settles": 1798358136.907536, "message": ""}');
INSERT INTO "resources" VALUES('ft8fhah4v8','volumes.data','{"kind": "volume", "site": "main@memory:e4a9e4d8", "token": "tf9rqdwren", "state": "ready", "id": "volume-7", "name": "lab-data-tf9rqdwren", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "volumes.data", "encamp.token": "tf9rqdwren", "encamp.retain": "true"}, "spec": {"size": 1073741824}, "resolved": {}, "outputs": {}, "after": [], "uses": [], "part_of": null, "profile": null, "facts": {}, "external": false, "retain": true, "proven": true, "adopted": false, "creates": 1, "settles": 1798358136.9076219, "message": ""}');
INSERT INTO "resources" VALUES('ft8fhah4v8','machines.web-1','{"kind": "machine", "site": "main@memory:e4a9e4d8", "token": "xkgphe39jc", "state": "ready", "id": "machine-9", "name": "lab-web-1-xkgphe39jc", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "machines.web-1", "encamp.token": "xkgphe39jc"}, "spec": {"image": "linux", "size": null, "environment": {}, "needs": ["network-5"]}, "resolved": {"image_id": "image-1"}, "outputs": {"address": "2001:db8::9"}, "after": ["networks.backend"], "uses": ["networks.backend"], "part_of": null, "profile": {"hostname": "web-1", "groups": ["web"], "ssh": {}, "ready": "none", "links": ["networks.backend"], "role": null, "domain": null, "os": null, "vars": {}, "user": null, "connection": "ssh", "password": null}, "facts": {"address": "2001:db8::9", "addresses": {}, "port": 22, "user": null, "hostname": "web-1"}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 1, "settles": 1798358136.925612, "message": "2001:db8::9"}');
INSERT INTO "resources" VALUES('ft8fhah4v8','machines.web-2','{"kind": "machine", "site": "main@memory:e4a9e4d8", "token": "r5n6fe932c", "state": "ready", "id": "machine-11", "name": "lab-web-2-r5n6fe932c", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "machines.web-2", "encamp.token": "r5n6fe932c"}, "spec": {"image": "linux", "size": null, "environment": {}, "needs": ["network-5"]}, "resolved": {"image_id": "image-1"}, "outputs": {"address": "2001:db8::11"}, "after": ["networks.backend"], "uses": ["networks.backend"], "part_of": null, "profile": {"hostname": "web-2", "groups": ["web"], "ssh": {}, "ready": "none", "links": ["networks.backend"], "role": null, "domain": null, "os": null, "vars": {}, "user": null, "connection": "ssh", "password": null}, "facts": {"address": "2001:db8::11", "addresses": {}, "port": 22, "user": null, "hostname": "web-2"}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 1, "settles": 1798358136.9256861, "message": "2001:db8::11"}');
INSERT INTO "resources" VALUES('ft8fhah4v8','attachments.db-data','{"kind": "attachment", "site": "main@memory:e4a9e4d8", "token": "acmmb34qt3", "state": "ready", "id": "attachment-15", "name": "lab-db-data-acmmb34qt3", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "attachments.db-data", "encamp.token": "acmmb34qt3"}, "spec": {"needs": ["machine-13", "volume-7"]}, "resolved": {}, "outputs": {}, "after": ["volumes.data", "machines.db"], "uses": ["volumes.data"], "part_of": "machines.db", "profile": null, "facts": {}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 1, "settles": 1798358136.9445696, "message": ""}');
INSERT INTO "resources" VALUES('ft8fhah4v8','machines.db','{"kind": "machine", "site": "main@memory:e4a9e4d8", "token": "etzehec5nn", "state": "ready", "id": "machine-13", "name": "lab-db-etzehec5nn", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "machines.db", "encamp.token": "etzehec5nn"}, "spec": {"image": "linux", "size": null, "environment": {}, "needs": ["network-5"]}, "resolved": {"image_id": "image-1"}, "outputs": {"address": "2001:db8::13"}, "after": ["networks.backend"], "uses": ["networks.backend"], "part_of": null, "profile": {"hostname": "db", "groups": ["db"], "ssh": {}, "ready": "none", "links": ["networks.backend", "volumes.data"], "role": null, "domain": null, "os": null, "vars": {"owner": "Zo\u00eb"}, "user": null, "connection": "ssh", "password": null}, "facts": {"address": "2001:db8::13", "addresses": {}, "port": 22, "user": null, "hostname": "db"}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 1, "settles": 1798358136.9257767, "message": "2001:db8::13"}');
INSERT INTO "resources" VALUES('ft8fhah4v8','configure.site','{"kind": "playbook", "site": null, "token": "v6t76tf92f", "state": "ready", "id": "a5428491f5864299046990f545c5067d316e16aca98f192ac3390b8260f7221c", "name": "lab-site-v6t76tf92f", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "configure.site", "encamp.token": "v6t76tf92f"}, "spec": {"playbook": "playbooks/site.yml", "files": {"../common/settings.yml": ["670a669201db101de8268877d64050582e0c2c2573eac6e78c3add95ea63e0fb", false], "ansible.cfg": ["4cb4f033ad37f20864aa2ad92df839ad497df236fe205eef247ca4b2a151b50f", false], "playbooks/site.yml": ["0269be51a2a78291f19d06c459ec4e6243d05eb56769dbcd74e7bed1299298d5", false]}, "hosts": ["db", "web-1", "web-2"], "vars": {"word": "hush-hush"}}, "resolved": {}, "outputs": {"outputs": {"said": "hello hush-hush to 2"}}, "after": ["machines.db", "machines.web-1", "machines.web-2"], "uses": [], "part_of": null, "profile": null, "facts": {}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 0, "settles": 0.0, "message": "ran in 9s"}');
INSERT INTO "resources" VALUES('ft8fhah4v8','configure.app','{"kind": "package", "site": null, "token": "vtw79kxmhf", "state": "ready", "id": "9f52c9417ef96eff3e5efdfa77608fbdf7db1d30c62a0ea8aaff293e381dab3b", "name": "lab-app-vtw79kxmhf", "labels": {"encamp.store": "s36687kzs8", "encamp.id": "ft8fhah4v8", "encamp.env": "lab", "encamp.owner": "tester", "encamp.resource": "configure.app", "encamp.token": "vtw79kxmhf"}, "spec": {"files": {"Install.yml": ["be4fc813c8ff1006d9c249592a8b6f4f3a85ee44a377605d554e519068085c4f", false]}, "location": {}, "timeout": null, "empty": [], "hosts": ["web-1", "web-2"], "vars": {}, "retry": {"every": 5.0, "deadline": 300.0}}, "resolved": {"machines": {"web-1": {"id": "machine-9", "steps": {"Create": "74234e98afe7498f", "Install": "077334408bb7ad90", "Configure": "be04fe49306df9c9", "Start": "74234e98afe7498f", "Integrity": "74234e98afe7498f"}}, "web-2": {"id": "machine-11", "steps": {"Create": "74234e98afe7498f", "Install": "077334408bb7ad90", "Configure": "be04fe49306df9c9", "Start": "74234e98afe7498f", "Integrity": "74234e98afe7498f"}}}, "vars": {}, "overruled": [], "type": "memory", "outputs": {}, "topology": {}}, "outputs": {"outputs": {}, "topology": {}}, "after": ["machines.web-1", "machines.web-2", "configure.site"], "uses": [], "part_of": null, "profile": null, "facts": {}, "external": false, "retain": false, "proven": true, "adopted": false, "creates": 0, "settles": 0.0, "message": "ran in 6s"}');
CREATE TABLE settings (
	name VARCHAR NOT NULL, 
	value VARCHAR NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "settings" VALUES('store','s36687kzs8');
CREATE TABLE tenancies (
	host VARCHAR NOT NULL, 
	token VARCHAR NOT NULL, 
	data JSON NOT NULL, 
	PRIMARY KEY (host), 
	FOREIGN KEY(host) REFERENCES hosts (name)
);
CREATE TABLE tethers (
	owner VARCHAR NOT NULL, 
	name VARCHAR NOT NULL, 
	until FLOAT NOT NULL, 
	PRIMARY KEY (owner, name)
);
CREATE TABLE tokens (
	id VARCHAR NOT NULL, 
	digest VARCHAR NOT NULL, 
	owner VARCHAR NOT NULL, 
	admin BOOLEAN NOT NULL, 
	note TEXT NOT NULL, 
	created FLOAT NOT NULL, 
	expires FLOAT, 
	revoked FLOAT, 
	PRIMARY KEY (id)
);
INSERT INTO "tokens" VALUES('tbgjy6dd5e','9df3f7e3da866e064918c603c25a60e1b20965e1c70c9d4526e8dba5ee8f8a64','alice',0,'',1.79835816087323451038e+09,NULL,NULL);
CREATE INDEX driver_operations_by_end ON driver_operations (finished);
CREATE INDEX requests_by_environment ON requests (owner, name, number);
CREATE INDEX requests_by_status ON requests (status, owner);
CREATE INDEX audit_by_owner ON audit (owner, number);
CREATE INDEX bookings_by_environment ON bookings (environment);
CREATE INDEX bookings_by_owner ON bookings (owner);
CREATE INDEX events_by_environment ON events (environment, number);
CREATE INDEX progress_by_request ON progress (request, number);
CREATE INDEX allocations_by_start ON allocations (starts, ends, host);
CREATE INDEX allocations_by_host ON allocations (host, ends, starts);
CREATE TRIGGER no_overlap_on_insert AFTER INSERT ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END;
CREATE TRIGGER no_overlap_on_update AFTER UPDATE ON allocations
    WHEN EXISTS (
        SELECT 1 FROM allocations
        WHERE host = NEW.host AND ends > NEW.starts AND starts < NEW.ends AND rowid != NEW.rowid
    )
    BEGIN SELECT RAISE(ABORT, 'the host is booked already'); END;
COMMIT;
