#!/bin/sh
# The start of the master's and the nodes' scripts.
set -eu

# Tells Heat how the script has ended. Wherever cloud-init is, Python is too.
signal() {
    sleep 1 # for the last lines to reach the log
    python3 - "$1" <<'END'
import json, sys, urllib.request

with open("/var/log/cloud-init-output.log", errors="replace") as log:
    reason = "its boot script ended with: " + log.read()[-400:]
body = {"status": "SUCCESS"} if sys.argv[1] == "0" else {"status": "FAILURE", "reason": reason}
headers = {"Content-Type": "application/json", "X-Auth-Token": "@SIGNAL_TOKEN@"}
urllib.request.urlopen(urllib.request.Request("@SIGNAL_URL@", json.dumps(body).encode(), headers), timeout=120)
END
}
[ -z '@SIGNAL_URL@' ] || trap 'signal $?' EXIT

modprobe br_netfilter
echo br_netfilter >/etc/modules-load.d/encamp-kubernetes.conf
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables >/etc/sysctl.d/90-encamp-kubernetes.conf
sysctl --load /etc/sysctl.d/90-encamp-kubernetes.conf
