# shellcheck shell=bash
# Builds the guests' disk images from one root file system. Needs no loop device and mounts no disk.

GUEST_PACKAGES=linux-image-cloud-amd64,tiny-initramfs,kmod,busybox-static,systemd,systemd-sysv,udev,dbus
GUEST_PACKAGES+=,cloud-init,cloud-guest-utils,qemu-guest-agent,openssh-server,python3,sudo,iproute2,e2fsprogs
ROOT_UUID=7e57bed0-0000-4000-8000-000000000001
# The last three spare the emulator a timer test that fails under load, and work that tests nothing.
KERNEL_ARGUMENTS="root=UUID=$ROOT_UUID rw console=ttyS0,115200 quiet no_timer_check cryptomgr.notests mitigations=off"

bootstrap() {
    local root=$1 suite mirror
    # shellcheck source=/dev/null
    suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
    # shellcheck disable=SC2016  # $(REPO_URI) is apt's syntax
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: Debian" "Codename: $suite" | sed -n 1p)
    # The initramfs gets the modules of a guest's disk, not those of this machine's. Also those of
    # Nova's config drive, as cloud-init looks for that before udev has started.
    # shellcheck disable=SC2016  # $1 is the hook's argument
    mmdebstrap --quiet --variant=apt --include="$GUEST_PACKAGES" \
        --setup-hook='mkdir -p "$1/etc/tiny-initramfs"' \
        --setup-hook='printf "%s\n" AUTO_MODULES=no MICROCODE=no \
            INCLUDE_MODULES=virtio_pci,virtio_blk,ata_piix,sr_mod \
            >"$1/etc/tiny-initramfs/tiny-initramfs.conf"' \
        --dpkgopt='force-unsafe-io' --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --dpkgopt='path-exclude=/usr/share/i18n/*' \
        "$suite" "$root" ${mirror:+"deb $mirror $suite main"}
}

make_cloud() {
    local root=$1
    rm -f "$root"/etc/ssh/ssh_host_* "$root/var/lib/dbus/machine-id"
    : >"$root/etc/machine-id"
    : >"$root/etc/resolv.conf"
    echo localhost >"$root/etc/hostname"
    echo '127.0.0.1 localhost' >"$root/etc/hosts"
    echo "UUID=$ROOT_UUID / ext4 rw,discard 0 0" >"$root/etc/fstab"
    sed -i '/pam_motd/d' "$root/etc/pam.d/sshd"
    echo 'PasswordAuthentication no' >"$root/etc/ssh/sshd_config.d/testbed.conf"
    cat >"$root/etc/cloud/cloud.cfg.d/99-testbed.cfg" <<'CONF'
# None of these asks a metadata address.
datasource_list: [ NoCloud, ConfigDrive, None ]
# Under emulation, making an RSA key or a locale takes many seconds.
ssh_genkeytypes: [ ed25519 ]
locale: false
system_info:
  network:
    renderers: [ networkd ]
    activators: [ networkd ]
CONF
    chroot "$root" systemctl -q enable systemd-networkd.service
    chroot "$root" systemctl -q set-default multi-user.target
    chroot "$root" systemctl -q mask getty@tty1.service getty-static.service apt-daily.timer \
        apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer e2scrub_reap.service fstrim.timer
    # Or else the first boot rebuilds caches that are up to date.
    touch "$root/etc/.updated" "$root/var/.updated"
    mkdir -p "$root/boot/grub"
    printf 'linux /vmlinuz %s\ninitrd /initrd.img\nboot\n' "$KERNEL_ARGUMENTS" >"$root/boot/grub/grub.cfg"
}

# Turns the root of `cloud` into that of `tiny`.
make_tiny() {
    local root=$1 name
    for name in init halt poweroff reboot; do ln -sf /bin/busybox "$root/sbin/$name"; done
    # So that a client which looks for them learns the truth.
    rm -rf "$root"/usr/bin/{cloud-init,cloud-init-per,cloud-id,systemctl} "$root/etc/cloud" \
        "$root/usr/lib/python3/dist-packages/cloudinit"
    install -m 755 "$PARTS/tiny-boot" "$root/usr/local/sbin/tiny-boot"
    cat >"$root/etc/inittab" <<'CONF'
::sysinit:/usr/local/sbin/tiny-boot
::respawn:/usr/sbin/sshd -D
::respawn:/bin/busybox acpid -f
::respawn:/bin/busybox uevent /usr/local/sbin/tiny-boot event
::ctrlaltdel:/sbin/reboot
::shutdown:/bin/busybox umount -a -r
CONF
    mkdir -p "$root/etc/acpi/PWRF"
    printf '#!/bin/sh\nexec /sbin/poweroff\n' | install -m 755 /dev/stdin "$root/etc/acpi/PWRF/00000080"
    printf 'HostKey /etc/ssh/ssh_host_ed25519_key\n' >>"$root/etc/ssh/sshd_config.d/testbed.conf"
    chroot "$root" useradd -m -s /bin/bash -p '*' debian
    echo 'debian ALL=(ALL) NOPASSWD: ALL' | install -m 440 /dev/stdin "$root/etc/sudoers.d/debian"
}

# GRUB goes where grub-install would put it: sector 0 and the gap after it for BIOS, and a partition for UEFI.
write_disk() {
    local root=$1 image=$2 raw=$2.raw
    rm -f "$raw"
    truncate -s 2G "$raw"
    # The root comes last on the disk, so that it can grow.
    printf '%s\n' 'start=32768, type=83, bootable' 'start=2048, size=30720, type=ef' | sfdisk -q "$raw"
    mkfs.ext4 -q -U "$ROOT_UUID" -L root -E offset=16777216,lazy_itable_init=0 -d "$root" "$raw" 2032M
    grub-mkimage -O x86_64-efi -o "$image.grub" -p '(,msdos1)/boot/grub' part_msdos ext2 linux normal
    mformat -i "$raw@@1M" -T 30720 -h 64 -s 32 ::
    mmd -i "$raw@@1M" ::EFI ::EFI/BOOT
    mcopy -i "$raw@@1M" "$image.grub" ::EFI/BOOT/BOOTX64.EFI
    dd if=/usr/lib/grub/i386-pc/boot.img of="$raw" bs=440 count=1 conv=notrunc status=none
    grub-mkimage -O i386-pc -o "$image.grub" -p '(hd0,msdos1)/boot/grub' biosdisk part_msdos ext2 linux normal
    dd if="$image.grub" of="$raw" bs=512 seek=1 conv=notrunc status=none
    qemu-img convert -f raw -O qcow2 "$raw" "$image.new"
    chmod 444 "$image.new"
    mv "$image.new" "$image"
    rm "$raw" "$image.grub"
}

build_images() {
    local root=$STATE/rootfs recipe
    recipe=$(cat "$PARTS/images.sh" "$PARTS/tiny-boot" | sha256sum)
    [ "$(cat "$IMAGES/recipe" 2>/dev/null)" != "$recipe" ] || return 0
    [ -z "$(own_pids)" ] || die "the images have to be rebuilt: run '$0 stop' first"
    rm -rf --one-file-system "$root" "$IMAGES"
    mkdir -p "$IMAGES"
    bootstrap "$root"
    make_cloud "$root"
    write_disk "$root" "$IMAGES/cloud.qcow2"
    make_tiny "$root"
    write_disk "$root" "$IMAGES/tiny.qcow2"
    rm -rf --one-file-system "$root"
    echo "$recipe" >"$IMAGES/recipe"
}
