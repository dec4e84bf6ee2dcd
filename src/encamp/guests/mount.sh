# mount.sh PATH DEVICE...: mounts the first of the devices to appear, now and at each boot, and prints it.
path=$1
shift

fail() { echo "$*" >&2; exit 1; }

find_device() {
    for device; do [ ! -b "$device" ] || return 0; done
    return 1
}

waited=0
until find_device "$@"; do
    [ $((waited += 1)) -le 90 ] || fail "the guest has no device $1; its kernel must take hot-plugged disks, and run udev"
    sleep 1
done

# blkid also exits with 2 for a disk that it cannot read, and that must not pass for a blank one.
dd if="$device" of=/dev/null bs=65536 count=16 2>/dev/null || fail "cannot read $device"
status=0
found=$(blkid -p -o export "$device") || status=$?
if [ $status = 2 ]; then
    type=ext4
    command -v mkfs.ext4 >/dev/null || type=xfs
    command -v "mkfs.$type" >/dev/null || fail "the guest has neither mkfs.ext4 nor mkfs.xfs"
    "mkfs.$type" -q "$device"
elif [ $status = 0 ] && echo "$found" | grep -qx USAGE=filesystem; then
    type=$(echo "$found" | sed -n 's/^TYPE=//p')
else
    what=$(echo "$found" | grep TYPE= | tr '\n' ' ')
    fail "it is not blank, and holds no file system (${what:-blkid cannot tell }in $device); drop \`mount\`, or wipe it"
fi

mkdir -p "$path"
if ! grep -q "^$(readlink -f "$device") $(readlink -f "$path") " /proc/mounts; then
    said=$(mount -t "$type" "$device" "$path" 2>&1) || fail "$(echo "$said" | head -n 1)"
fi
# With nofail, the guest still boots if the volume has been taken away.
# By UUID, since a restore may bring the file system back on a volume with another id.
uuid=$(blkid -p -o value -s UUID "$device")
source=${uuid:+UUID=$uuid}
table=$(awk -v device="$device" -v source="${source:=$device}" '$1 != device && $1 != source' /etc/fstab)
printf '%s\n%s\n' "$table" "$source $path $type defaults,nofail 0 2" >/etc/fstab
sync
echo "$device"
