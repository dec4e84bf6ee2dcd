"""The chart of these tests, and releases as helm itself sees them."""

import base64
import json
import subprocess
from pathlib import Path

import psutil

CHART = Path(__file__).with_name("chart")
KINDS = "configmaps,secrets,pvc,pods,deployments,services,serviceaccounts,jobs"
_OF_ANY_NAMESPACE = ("configmap/kube-root-ca.crt", "serviceaccount/default")


def helm(bed, *words):
    done = subprocess.run(["helm", "-n", bed.namespace, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def statuses(bed, name):
    return [each["status"] for each in json.loads(helm(bed, "history", name, "-o", "json"))]


def values(bed, name):
    """Those that the chart was rendered with."""
    return json.loads(base64.b64decode(bed.kubectl("get", "configmap", f"{name}-values", "-ojsonpath={.data.json}")))


def everything(bed):
    return sorted(set(bed.kubectl("get", KINDS, "-oname").split()).difference(_OF_ANY_NAMESPACE))


def helms_under(pid):
    return [child for child in psutil.Process(pid).children(recursive=True) if child.name() == "helm"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
