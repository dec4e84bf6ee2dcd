#!/bin/sh
set -eu
modprobe br_netfilter
echo br_netfilter >/etc/modules-load.d/encamp-kubernetes.conf
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables >/etc/sysctl.d/90-encamp-kubernetes.conf
sysctl --load /etc/sysctl.d/90-encamp-kubernetes.conf
umask 077
mkdir -p /etc/kubernetes
cat >/etc/kubernetes/cluster-ca.crt <<'END'
@CA_CERTIFICATE@
END
pin=$(openssl x509 -in /etc/kubernetes/cluster-ca.crt -pubkey -noout | openssl pkey -pubin -outform der | sha256sum)
cat >/etc/kubernetes/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "@ADDRESS@:@PORT@", token: "@TOKEN@", caCertHashes: ["sha256:${pin%% *}"]}
nodeRegistration: {name: "@NAME@-node-$((@INDEX@ + 1))"}
# The master boots at the same time.
timeouts: {discovery: 30m}
END
kubeadm join --config /etc/kubernetes/kubeadm.yaml
