import json
import subprocess

import pytest

from tests.real.kubernetes.bed import IMAGE, SCRIPT
from tests.support import eventually, read_until

pytestmark = pytest.mark.real


def by_resource(found):
    return {each["metadata"]["labels"]["encamp.resource"]: each for each in found}


def test_a_pod_has_what_the_file_says_and_is_ready_only_when_every_container_is(project, declare, bed):
    declare(f"""
        machines:
          Web_1:
            command: [sh, -c, 'echo "$$ $(echo ran) $PRICE" >/said; exec sleep infinity']
            environment: {{PRICE: "$$5 $(HOME)", COUNT: 3}}
            cpus: 0.25
            memory: 64MiB
            ready: none
            kubernetes:
              labels: {{team: qa}}
              container: {{workingDir: /srv}}
              pod:
                containers:
                  - name: helper
                    image: {IMAGE}
                    command: [sleep, infinity]
                    readinessProbe: {{exec: {{command: [test, -e, /go]}}, periodSeconds: 1, timeoutSeconds: 30}}
          bare: {{command: [bash], ready: none}}
    """)
    process = project.start("up")
    read_until(process, "not ready yet: helper")
    pod = by_resource(bed.get("pods"))["machines.Web_1"]
    assert (pod["status"]["phase"], process.poll()) == ("Running", None)
    name = pod["metadata"]["name"]
    bed.kubectl("exec", name, "-c", "helper", "--", "touch", "/go")
    said = process.communicate()[1]
    assert process.returncode == 0, said

    amounts = {"cpu": "250m", "memory": "64Mi"}
    assert pod["spec"]["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    assert pod["metadata"]["labels"]["team"] == "qa"
    inside = bed.kubectl("exec", name, "-c", "machine", "--", "sh", "-c", "cat /said; hostname; pwd; echo $COUNT")
    assert inside.splitlines() == ["1 ran $$5 $(HOME)", "web-1", "/srv", "3"]
    machines = project.machines()
    assert (machines["Web_1"]["address"], machines["bare"]["status"]) == (pod["status"]["podIP"], "ready")


def test_an_image_with_sshd_takes_the_key_at_its_pod_node_port_or_load_balancer(inside, project, declare, bed):
    declare("""
        machines:
          plain: {connection: ssh, ports: [22]}
          node: {connection: ssh, public_ip: true, kubernetes: {service_type: NodePort}}
          balanced: {connection: ssh, public_ip: true, ports: ["2222:22"]}
        outputs: {port: "${machines.plain.ports.22}", node: "${machines.plain.node_address}"}
    """)
    process = project.start("up", "--json")
    read_until(process, "waiting for a load balancer")
    # The bed has no load balancer controller, so this is its one step. kube-proxy then really serves the address.
    balanced = by_resource(bed.get("services"))["services.balanced"]["metadata"]["name"]
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": "198.18.128.254"}]}}})
    bed.kubectl("patch", "service", balanced, "--subresource=status", "--type=merge", "-p", status)
    printed, said = process.communicate()
    assert process.returncode == 0, said

    report, services, pods = json.loads(printed), by_resource(bed.get("services")), by_resource(bed.get("pods"))
    node, node_port = report["outputs"]["node"], lambda key: services[key]["spec"]["ports"][0]["nodePort"]
    assert {each["name"]: (each["address"], each["port"]) for each in report["machines"]} == {
        "plain": (pods["machines.plain"]["status"]["podIP"], 22),
        "node": (pods["machines.node"]["status"]["hostIP"], node_port("services.node")),
        "balanced": ("198.18.128.254", 2222),
    }
    answers = project.run("exec", "all", "--", "hostname").stdout.splitlines()
    assert sorted((line.split()[0], line.split()[-1]) for line in answers) == [
        (n, n) for n in ("balanced", "node", "plain")
    ]
    assert int(report["outputs"]["port"]) == node_port("services.plain")
    greeting = [SCRIPT, "net", "bash", "-c", f"head -c4 </dev/tcp/{node}/{report['outputs']['port']}"]
    eventually(lambda: subprocess.run(greeting, capture_output=True).stdout == b"SSH-")
    project.run("down")
    assert bed.names() == []


def test_a_retained_host_path_outlives_down_and_a_class_gives_its_volumes(project, declare, bed):
    name = bed.namespace
    bed.create("StorageClass", name, "storage.k8s.io/v1", provisioner="none", volumeBindingMode="WaitForFirstConsumer")
    volume = {
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": f"/srv/{name}-own"},
    }
    bed.create("PersistentVolume", name, spec={**volume, "storageClassName": name})
    declare(f"""
        volumes:
          data: {{retain: true, kubernetes: {{host_path: /srv/{name}, node: node1}}}}
        machines:
          box: {{volumes: [{{volume: data, mount: /srv}}, {{size: 2GiB}}], kubernetes: {{storage_class: {name}}}}}
    """)
    try:
        pod = project.machines("up")["box"]["id"]
        bed.kubectl("exec", pod, "--", "sh", "-c", "echo kept >/srv/file; echo own >/mnt/disk2/file")
        on_node = subprocess.check_output([SCRIPT, "node", "1", "cat", f"/srv/{name}/file", f"/srv/{name}-own/file"])
        assert on_node == b"kept\nown\n"
        project.run("down")
        kept = bed.names()
        assert [each.partition("/")[0] for each in kept] == ["PersistentVolume", "PersistentVolumeClaim"]

        declare(f"""
            volumes:
              data: {{retain: true, kubernetes: {{host_path: /srv/{name}, node: node1}}}}
            machines: {{box: {{volumes: [data]}}}}
        """)
        assert bed.kubectl("exec", project.machines("up")["box"]["id"], "--", "cat", "/mnt/data/file") == "kept\n"
        assert bed.names("persistentvolumes,persistentvolumeclaims") == kept
        project.run("down", "--purge")
        assert bed.names() == []
    finally:
        bed.kubectl("delete", f"storageclass/{name}", f"persistentvolume/{name}", "--wait=false")


def test_networks_are_attachment_definitions_and_addresses_come_from_either_annotation(project, declare, bed):
    # The bed has no Multus, so the file writes the annotations that Multus would.
    def status(address):
        name = f"{bed.namespace}/${{networks.backend.name}}"
        return repr(
            json.dumps([{"name": "pods", "ips": ["192.0.2.1"], "default": True}, {"name": name, "ips": [address]}])
        )

    new, old = "k8s.v1.cni.cncf.io/network-status", "k8s.v1.cni.cncf.io/networks-status"
    declare(f"""
        networks:
          backend: {{cidr: 10.10.0.0/24, kubernetes: {{bridge: br7, range: {{start: 10.10.0.5, end: 10.10.0.9}}}}}}
        machines:
          both:
            networks: [{{network: backend, address: 10.10.0.5}}]
            kubernetes: {{annotations: {{{new}: {status("10.10.0.5")}, {old}: {status("10.10.0.9")}}}}}
          old:
            networks: [backend]
            kubernetes: {{annotations: {{{old}: {status("10.10.0.6")}}}}}
        outputs: {{both: "${{machines.both.addresses.backend}}", old: "${{machines.old.addresses.backend}}"}}
    """)
    assert project.json("up")["outputs"] == {"both": "10.10.0.5", "old": "10.10.0.6"}
    found = by_resource(bed.get())
    config = json.loads(found["networks.backend"]["spec"]["config"])
    ipam = {"type": "host-local", "subnet": "10.10.0.0/24", "rangeStart": "10.10.0.5", "rangeEnd": "10.10.0.9"}
    assert (config["type"], config["bridge"], config["ipam"]) == ("bridge", "br7", ipam)
    asked = json.loads(found["machines.both"]["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"])
    assert asked == [{"name": found["networks.backend"]["metadata"]["name"], "ips": ["10.10.0.5"]}]


def test_down_waits_until_nothing_remains(project, declare, bed):
    declare("machines: {box: {ready: none}}")
    pod = project.machines("up")["box"]["id"]
    bed.kubectl("patch", "pod", pod, "-p", '{"metadata": {"finalizers": ["example.test/hold"]}}')
    process = project.start("down")
    bed.kubectl("wait", "--for=condition=Ready=false", f"pod/{pod}", "--timeout=120s")
    still_waiting = process.poll() is None
    bed.kubectl("patch", "pod", pod, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    process.communicate()
    assert (still_waiting, process.returncode, bed.names()) == (True, 0, [])
