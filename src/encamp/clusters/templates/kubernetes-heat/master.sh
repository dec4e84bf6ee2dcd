# shellcheck shell=sh
umask 077
mkdir -p /etc/kubernetes/pki
cat >/etc/kubernetes/pki/ca.crt <<'END'
@CA_CERTIFICATE@
END
cat >/etc/kubernetes/pki/ca.key <<'END'
@CA_KEY@
END
cat >/etc/kubernetes/kubeadm.yaml <<'END'
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
# Nodes join with it for as long as the cluster can grow.
bootstrapTokens: [{token: "@TOKEN@", ttl: 0s}]
localAPIEndpoint: {advertiseAddress: "@ADDRESS@", bindPort: @PORT@}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer: {certSANs: ["@PUBLIC_ADDRESS@"]}
networking: {podSubnet: "@POD_CIDR@"}
END
# Left open, kubeadm would ask the internet for a newer patch than the image holds.
echo "kubernetesVersion: $(kubeadm version -o short)" >>/etc/kubernetes/kubeadm.yaml
kubeadm init --config /etc/kubernetes/kubeadm.yaml --skip-token-print
kubectl --kubeconfig /etc/kubernetes/admin.conf apply --filename '@POD_NETWORK@'
