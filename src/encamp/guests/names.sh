# names.sh HOSTNAME LINES: sets the host name, and puts these lines in /etc/hosts in place of the last ones.
name=$1 lines=$2
short=${name%%.*}

# Either form is right: distributions differ in which they keep, and the lines lead from both to the full one.
read -r now </proc/sys/kernel/hostname
if [ "$now" != "$name" ] && [ "$now" != "$short" ]; then
    [ ${#name} -le 64 ] && now=$name || now=$short
    echo "$now" >/etc/hostname
    echo "$now" >/proc/sys/kernel/hostname
fi

# Ours come first, since the first match gives the full name. No loopback line may keep the machine's own names.
rest=$(awk -v name="$name" -v short="$short" '
    / # encamp$/ { next }
    $1 ~ /^(127\.|::1$)/ {
        line = $1
        for (i = 2; i <= NF; i++) if ($i != name && $i != short) line = line " " $i
        if (line != $1) print line
        next
    }
    { print }' /etc/hosts)
printf '%s\n%s\n' "$lines" "$rest" >/etc/hosts

# Or cloud-init would undo both at the next boot.
if [ -d /etc/cloud/cloud.cfg.d ]; then
    printf 'manage_etc_hosts: false\npreserve_hostname: true\n' >/etc/cloud/cloud.cfg.d/99-encamp-names.cfg
fi
