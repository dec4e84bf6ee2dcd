# unmount.sh PATH DEVICE: undoes mount.sh. Even if the volume is busy, what was written so far is on it.
path=$1 device=$2

table=$(awk -v device="$device" '$1 != device' /etc/fstab)
printf '%s\n' "$table" >/etc/fstab
sync
if grep -q "^$(readlink -f "$device") $(readlink -f "$path") " /proc/mounts; then umount "$path"; fi
# A unit left from the last boot would tie the path to this device.
[ ! -d /run/systemd/system ] || systemctl daemon-reload
