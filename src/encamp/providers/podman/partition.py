"""Drops a container's packets to and from its peers, by rules in its own network namespace. They end with that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ipaddress import IPv6Address

from encamp.provider import Label, Observed, Request
from encamp.providers.podman import addresses, helper
from encamp.providers.podman.api import Api, label_filter

# Takes the IPv4 and the IPv6 addresses, each as one word. Podman's networks need one of these two programs themselves.
_SCRIPT = """
if command -v nft >/dev/null; then
    {
        echo 'table inet encamp; delete table inet encamp'
        [ -z "$1$2" ] || for way in 'prerouting saddr' 'postrouting daddr'; do
            echo "table inet encamp { chain ${way% *} { type filter hook ${way% *} priority -300;"
            for address in $1; do echo "ip ${way#* } $address drop"; done
            for address in $2; do echo "ip6 ${way#* } $address drop"; done
            echo '}; }'
        done
    } | nft -f -
elif command -v iptables-nft >/dev/null; then
    replace() {
        {
            echo '*raw'
            echo ':ENCAMP - [0:0]'
            for hook in PREROUTING OUTPUT; do
                "$1" -t raw -C $hook -j ENCAMP >/dev/null 2>&1 || echo "-I $hook -j ENCAMP"
            done
            for address in $2; do
                echo "-A ENCAMP -s $address -j DROP"
                echo "-A ENCAMP -d $address -j DROP"
            done
            echo COMMIT
        } | "$1-restore" --noflush
    }
    replace iptables-nft "$1"
    [ ! -e /proc/net/if_inet6 ] || replace ip6tables-nft "$2"
else
    echo "Podman's host has neither nft nor iptables-nft; install nftables there"
    exit 1
fi
"""


async def enforce(api: Api, request: Request, peers: Sequence[Observed]) -> None:
    cut_off = {address for each in await _attachments(api, request, peers) for address in _addresses(each)}
    families = [" ".join(sorted(each for each in cut_off if (":" in each) == is_six)) for is_six in (False, True)]
    inside = {"nsmode": "container", "value": request.id}
    await helper.run(api, request, "set its packet filter", _SCRIPT, families, netns=inside, cap_add=["NET_ADMIN"])


async def _attachments(api: Api, request: Request, peers: Sequence[Observed]) -> list[addresses.Attachment]:
    if not peers:
        return []
    filters = label_filter({Label.ID: request.labels[Label.ID]})
    listed = await api.get("/libpod/containers/json", all="true", filters=filters)
    claims = {each["Id"]: addresses.claimed(each["Labels"]) for each in listed or ()}
    found: list[addresses.Attachment] = []
    for peer in (each.id for each in peers if each.id in claims):
        # One that an earlier release has made claims none.
        found += (claims[peer] or addresses.in_use(await api.get(f"/libpod/containers/{peer}/json"))).values()
    return found


def _addresses(attachment: addresses.Attachment) -> Iterator[str]:
    yield from attachment["static_ips"]
    if attachment["static_mac"]:  # the kernel makes a link-local address of it, even on a network with no IPv6
        mac = bytes.fromhex(attachment["static_mac"].replace(":", ""))
        yield str(IPv6Address(b"\xfe\x80" + bytes(6) + bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]))
