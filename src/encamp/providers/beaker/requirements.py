"""Conditions on a host or a distro. Beaker passes over a name that it does not know, so each is checked here."""

from __future__ import annotations

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from encamp.provider import is_pending, listed, suggest

HOST, DISTRO = "hostRequires", "distroRequires"
# What each group may hold, beside `and`, `or` and `not`.
NAMES = {
    HOST: "arch auto_prov cpu cpu_count device disk diskcount diskspace group host hostlabcontroller hostname "
    "hypervisor key_value labcontroller memory numa_node_count pool system system_type",
    "cpu": "cores family flag hyper model model_name processors sockets speed stepping vendor",
    "disk": "model phys_sector_size sector_size size",
    "system": "added arch compatible_with_distro hypervisor last_inventoried lender loaned location memory model name "
    "numanodes owner powertype serial status type user vendor",
    DISTRO: "arch distro_arch distro_family distro_method distro_name distro_tag distro_variant distro_virt "
    "distrolabcontroller family labcontroller method name tag variant",
}
_EXAMPLES = {HOST: "`memory >= 4096` or `cpu/flag = vmx`", DISTRO: "`tag = RELEASED`"}
_OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "like")
_WITHOUT_A_VALUE = ("device", "compatible_with_distro")
_SHORT = re.compile(r"(?:(\w+)/)?(\w+)(?:\s*([!=<>]+)\s*|\s+(like)\s+)([^\s!=<>][^\x00-\x1f]*)")


def condition(name: str, operator: str, value: object) -> Element:
    return Element(name, op=operator, value=str(value))


def parse(written: str, group: str) -> list[Element]:
    """The elements of `NAME OPERATOR VALUE` or of XML. Raises ValueError if Beaker would not follow them."""
    text = written.strip()
    elements = _from_xml(text, group) if text.startswith("<") else [_from_words(text, group)]
    for element in elements:
        _check(element, group)
    return elements


def _from_xml(text: str, group: str) -> list[Element]:
    try:
        top = ElementTree.fromstring(f"<top>{text}</top>")
    except ElementTree.ParseError as error:
        raise ValueError(f"is not XML ({error}); close each element, and in a value write `<` as `&lt;`") from None
    if "".join(top.itertext()).strip():
        raise ValueError('has text outside its elements; write each as <NAME op="=" value="VALUE"/>')
    if top.find(f"{group}[@force]") is not None:
        raise ValueError("names one system; write `force: NAME` beside this key instead")
    return [element for child in top for element in (child if child.tag == group else [child])]


def _from_words(text: str, group: str) -> Element:
    match = _SHORT.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a condition; write one such as {_EXAMPLES[group]}, or XML")
    outer, name, operator, value = match[1], match[2], match[3] or match[4], match[5]
    if re.search(r"(?:\b(?:and|or)\b|[,;&|])\s*[\w/]+(?:\s*[!=<>]|\s+like\s)", value, re.IGNORECASE):
        raise ValueError(f"{text!r} is more than one condition; make it a list, or for `or` write XML")
    element = condition(name, operator, re.sub(r"""^(["'])(.*)\1$""", r"\2", value))
    if name in ("size", "diskspace") and (amount := re.fullmatch(r"(\d+)\s*([KMGT]i?B)", value)):
        element.attrib |= {"value": amount[1], "units": amount[2]}
    if outer == "key_value":
        return Element(outer, element.attrib, key=name)
    if outer is None:
        return element
    if outer == "device":
        return Element(outer, {"op": operator, name: element.attrib["value"]})
    wrapper = Element(outer)
    wrapper.append(element)
    return wrapper


def _check(element: Element, group: str) -> None:
    name, known = element.tag, [*NAMES[group].split(), "and", "or", "not"]
    if name not in known:
        raise ValueError(f"Beaker has no {name!r} in {group}; {suggest(name, known)}")
    if name in NAMES or name in ("and", "or", "not"):
        if element.attrib:
            raise ValueError(f"{name!r} takes no value, but conditions such as {_EXAMPLES[HOST]}")
        for child in element:
            _check(child, name if name in NAMES else group)
        return
    value = element.get("value")
    if len(element) or (value is None and name not in _WITHOUT_A_VALUE):
        raise ValueError(f"{name!r} takes a `value`, and no conditions within it")
    if element.get("op", "=") not in _OPERATORS:
        raise ValueError(f"{element.get('op')!r} is not an operator; use one of {listed(_OPERATORS, 8)}")
    if name == "memory" and not (str(value).isdecimal() or is_pending(value)):
        raise ValueError(f"`memory` is a whole number of MiB with no unit, not {value!r}")
