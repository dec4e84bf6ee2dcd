# shellcheck shell=sh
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
