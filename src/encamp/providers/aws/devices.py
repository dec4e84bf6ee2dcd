"""Where a guest finds an EBS volume."""

from __future__ import annotations

# The families from before Nitro. There will be no more of them.
_XEN = {
    *("c1", "c3", "c4", "d2", "f1", "g2", "g3", "g3s", "h1", "i2", "i3", "m1", "m2", "m3", "m4"),
    *("p2", "p3", "r3", "r4", "t1", "t2", "x1", "x1e"),
}


def path(instance_type: str, volume: str, device: str) -> str:
    """A path that stays right, for the volume with this id that EC2 has attached as `device`."""
    family, _, size = instance_type.partition(".")
    if family in _XEN and size != "metal":
        return device.replace("/dev/sd", "/dev/xvd")
    # Nitro ignores the device, and may number its disks anew at each boot. Their serial is the volume's id.
    return f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{volume.replace('-', '')}"
