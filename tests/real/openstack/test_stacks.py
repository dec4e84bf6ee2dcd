"""Stacks of Heat's own test resources, which can be slow or fail and cost no server."""

import pytest

from tests.support import eventually, read_until

pytestmark = pytest.mark.real
TOP = """
    heat_template_version: 2018-08-31
    parameters:
      count: {type: number}
      removed: {type: comma_delimited_list, default: []}
      settings: {type: json}
      key: {type: string, hidden: true}
    conditions: {empty: {equals: [{get_param: count}, 0]}}
    resources:
      spare: {type: OS::Heat::None, condition: empty}
      group:
        type: OS::Heat::ResourceGroup
        properties:
          count: {get_param: count}
          removal_policies: [{resource_list: {get_param: removed}}]
          resource_def: {type: OS::Heat::Value, properties: {value: "node-%index%"}}
      inner: {type: parts/inner.yaml, properties: {settings: {get_param: settings}}}
    outputs:
      nodes: {value: {get_attr: [group, value]}}
      script: {value: {get_attr: [inner, script]}}
"""
INNER = """
    heat_template_version: 2018-08-31
    parameters: {settings: {type: json}}
    resources:
      fragile:
        type: OS::Heat::TestResource
        properties:
          fail: {get_param: [settings, fail]}
          action_wait_secs: {create: {get_param: [settings, wait]}, update: {get_param: [settings, wait]}}
    outputs: {script: {value: {get_file: ../run.sh}}}
"""


def declare(lab, count, removed="[]", fail="false", wait=0, timeout="30m"):
    lab.declare(f"""
        stacks:
          s:
            template: top.yaml
            timeout: {timeout}
            parameters:
              count: {count}
              removed: {removed}
              settings: {{fail: {fail}, wait: {wait}}}
              key: "${{secret.KEY}}"
        outputs: {{all: "${{stacks.s.outputs}}"}}
    """)


def test_a_stack_survives_failed_slow_and_killed_updates(lab):
    cloud, lab.environ["KEY"] = lab.cloud, "a-hidden-key"
    lab.write(TOP, "top.yaml"), lab.write(INNER, "parts/inner.yaml"), lab.write("echo ${HOME}\n", "run.sh")
    declare(lab, 0, fail="true")
    lab.write((lab.folder / "encamp.yaml").read_text() + "on_failure: abort")
    assert "CREATE_FAILED" in lab.run("up", status=1).stderr
    assert cloud.all("stacks") == []

    declare(lab, 3)
    assert lab.json("up")["outputs"]["all"] == {"nodes": ["node-0", "node-1", "node-2"], "script": "echo ${HOME}\n"}
    [stack] = cloud.everything()["stacks"]

    declare(lab, 2, '["1"]', fail="true")
    said = lab.run("up", status=1).stderr
    assert all(words in said for words in ("UPDATE_FAILED", "fragile", "Test Resource failed")), said
    assert "a-hidden-key" not in said
    assert "UPDATE_FAILED" in lab.run("up", status=1).stderr  # it is tried again, and fails anew

    declare(lab, 2, '["1"]', wait=8, timeout="2s")
    assert "timed out after 2s: it is in UPDATE_IN_PROGRESS" in lab.run("up", status=1).stderr
    declare(lab, 3, '["1"]', wait=3)
    killed = lab.start("up")
    read_until(killed, "UPDATE_IN_PROGRESS")
    killed.kill(), killed.communicate()
    assert lab.json("up")["outputs"]["all"]["nodes"] == ["node-0", "node-2", "node-3"]
    assert cloud.everything()["stacks"] == [stack]

    name = cloud.all("stacks")[0]["stack_name"]
    lab.declare(f"stacks: {{{name}: {{external: true}}}}\noutputs: {{nodes: '${{stacks.{name}.outputs.nodes}}'}}")
    assert lab.json("up", "-e", "guest")["outputs"] == {"nodes": ["node-0", "node-2", "node-3"]}
    lab.run("down", "-e", "guest")
    assert cloud.all("stacks")[0]["stack_status"] == "UPDATE_COMPLETE"

    cloud("orchestration", "DELETE", f"/stacks/{name}/{stack}")
    eventually(lambda: not cloud.all("stacks"), 600)
    lab.run("down")

    lab.write("heat_template_version: 2018-08-31\nresources: {r: {type: OS::No::Such}}", "top.yaml")
    lab.declare("stacks: {s: {template: top.yaml}}")
    assert "OS::No::Such" in lab.run("check", status=2).stderr
