"""People try tools on moto as it comes, with none of the bed's proxy before it."""

import pytest
from moto.server import ThreadedMotoServer

pytestmark = pytest.mark.real


def test_a_machine_with_disks_comes_and_goes(camp):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        file = """
            volumes: {data: {size: 1GiB}}
            machines: {box: {image: "amzn2-ami-hvm-*", ready: none, volumes: [data, {size: 2GiB}]}}
            outputs: {disks: "${machines.box.devices}"}
        """
        camp.up(file, endpoint=f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        disks = camp.status.outputs["disks"]
        assert sorted(disks) == ["data", "disk1"]
        assert all(path.startswith("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol") for path in disks.values())
        assert camp.do("down").resources == []
    finally:
        server.stop()
