# unmount.sh PATH DEVICE: undoes mount.sh. Even if the volume is busy, what was written so far is on it.
path=$1 device=$2

table=$(awk -v device="$device" -v path="$path" '$1 != device && !($1 ~ /^UUID=/ && $2 == path)' /etc/fstab)
printf '%s\n' "$table" >/etc/fstab
sync
source='[^ ]*' # once a restore has replaced the device
[ ! -e "$device" ] || source=$(readlink -f "$device")
if grep -q "^$source $(readlink -f "$path") " /proc/mounts; then umount "$path"; fi
# A unit left from the last boot would tie the path to this device.
[ ! -d /run/systemd/system ] || systemctl daemon-reload
