# shellcheck shell=bash
# What testbed/openstack-guests changes: one real hypervisor, Neutron's agents, and volumes that hold data.

HOSTS=1
AGENTS=(neutron-bridges neutron-dhcp neutron-routers)
LIBVIRT=$(dirname "$STATE")/libvirt
PACKAGES+=(python3-libvirt conntrack dnsmasq-utils ipset iputils-arping)

# Later lines win. The services run as root already, so their helpers need no sudo.
write_guests_config() {
    tee -a "$ETC/nova/nova.conf" >>"$ETC/nova/compute-1.conf" <<END
[DEFAULT]
compute_driver = libvirt.LibvirtDriver
force_config_drive = true
force_raw_images = false
initial_cpu_allocation_ratio = 8.0
initial_disk_allocation_ratio = 8.0
[libvirt]
virt_type = qemu
cpu_mode = none
connection_uri = qemu+unix:///system?socket=$LIBVIRT/run/libvirt-sock
[workarounds]
disable_rootwrap = true
$(privileged nova_sys_admin privsep_osbrick vif_plug_linux_bridge_privileged)
END

    cat >>"$ETC/neutron/neutron.conf" <<END
[DEFAULT]
# A port is bound only where a bridge agent has the hypervisor's name.
host = compute-1
dhcp_agent_notification = true
network_auto_schedule = true
router_auto_schedule = true
agent_down_time = 600
interface_driver = linuxbridge
enable_metadata_proxy = false
[experimental]
linuxbridge = true
[agent]
root_helper = env
[ml2]
type_drivers = flat,local
tenant_network_types = local
mechanism_drivers = linuxbridge
[linux_bridge]
physical_interface_mappings = public:public
[vxlan]
enable_vxlan = false
[securitygroup]
firewall_driver = iptables
$(privileged privsep privsep_dhcp_release privsep_namespace privsep_conntrack privsep_link)
END

    printf '[disks]\nvolume_driver = testbed_disks.Files\n' >>"$ETC/cinder/cinder.conf"

    # Guests signal to Heat at this computer's address on the network "public".
    cat >>"$ETC/heat/heat.conf" <<END
[heat_api]
bind_host = 0.0.0.0
[clients_heat]
url = http://203.0.113.1:$HEAT_PORT/v1/%(tenant_id)s
END
}

privileged() { printf '[%s]\nhelper_command = privsep-helper\n' "$@"; }

# What an agent starts, and the namespaces that it names, end with it. A new /sys lists this network namespace's
# devices, and has no cgroups for Nova to ask libvirt for.
# shellcheck disable=SC2016  # the inner shell's arguments
APART=(unshare --mount --propagation slave --pid --fork --kill-child --mount-proc bash -ec '
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /run/netns
    "$@" & wait $!' apart)

start_agents() {
    local name module
    while read -r name module; do
        spawn "$name" "${APART[@]}" $PYTHON "$PARTS/launch.py" "neutron.cmd.eventlet.$module" \
            --config-file "$ETC/neutron/neutron.conf"
    done <<END
neutron-bridges plugins.linuxbridge_neutron_agent
neutron-dhcp agents.dhcp
neutron-routers agents.l3
END
    cloud agents
}
