"""Answers NodeApi's requests as an API server would, for clusters whose machines boot nothing."""

from encamp.clusters.nodes import NodeApi
from encamp.errors import TransientError


class ControlPlane:
    def __init__(self, monkeypatch):
        self.nodes, self.pods, self.log = {}, [], []
        self.protected, self.is_up = set(), True
        monkeypatch.setattr(NodeApi, "_call", self._call)

    def join(self, name, address="", ready=True):
        condition = {"type": "Ready", "status": str(ready), "message": "no pod network"}
        status = {"conditions": [condition], "addresses": [{"address": address}]}
        self.nodes[name] = {"metadata": {"name": name, "annotations": {}}, "spec": {}, "status": status}

    def run(self, name, node, namespace="default", owner="ReplicaSet", phase="Running", **annotations):
        about = {"name": name, "namespace": namespace, "ownerReferences": [{"kind": owner}], "annotations": annotations}
        self.pods.append({"metadata": about, "spec": {"nodeName": node}, "status": {"phase": phase}})

    def cordoned(self):
        return [name for name, node in self.nodes.items() if node["spec"].get("unschedulable")]

    async def _call(self, method, path, json=None, params=None, **_):
        if not self.is_up:
            raise TransientError("the API does not answer")
        if method == "GET":  # in pages of one
            items, at = self.pods if path == "pods" else list(self.nodes.values()), int(params.get("continue", 0))
            return {"items": items[at : at + 1], "metadata": {"continue": str(at + 1) if items[at + 1 :] else ""}}
        name = path.removesuffix("/eviction").rpartition("/")[2]
        if method == "POST":
            if name in self.protected:
                raise TransientError("it would violate the pod's disruption budget")
            self.pods = [pod for pod in self.pods if pod["metadata"]["name"] != name]
        elif method == "PATCH":
            marks = json["metadata"]["annotations"]
            self.nodes[name]["metadata"]["annotations"] = {key: value for key, value in marks.items() if value}
            self.nodes[name]["spec"] = json["spec"]
        else:
            del self.nodes[name]
        self.log.append(({"POST": "evict", "PATCH": "mark", "DELETE": "delete"}[method], name))
        return {}
