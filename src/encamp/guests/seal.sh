# Takes out of a builder all that would tell of it, or let anybody in. Prints the host keys that it has removed.
if command -v cloud-init >/dev/null; then
    cloud-init clean --logs --seed >/dev/null
fi
for key in /etc/ssh/ssh_host_*_key; do
    [ ! -e "$key" ] || echo "$key"
    rm -f "$key" "$key.pub"
done
# Emptied and not removed, as systemd then makes a new one. In a container it may be a mount over an empty one.
[ ! -s /etc/machine-id ] || true 2>/dev/null >/etc/machine-id || grep -q ' /etc/machine-id ' /proc/mounts
[ -L /var/lib/dbus/machine-id ] || rm -f /var/lib/dbus/machine-id
rm -f /var/lib/systemd/random-seed /var/lib/systemd/credential.secret /var/lib/dhcp/*.leases /var/lib/NetworkManager/*.lease
while IFS=: read -r _ _ _ _ _ home _; do
    keys=$home/.ssh/authorized_keys
    # Only the builder's own key goes, as a step may have added others on purpose.
    if [ -n "$1" ] && [ -f "$keys" ]; then
        rest=$(grep -vF "$1" "$keys" || true)
        printf '%s' "${rest:+$rest
}" >"$keys"
    fi
    [ "$home" = / ] || rm -rf "$home/.ansible/tmp" "$home/.ansible_async"
done </etc/passwd
sync
