"""A Kerberos ticket in the form that Beaker's login takes."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from encamp.provider import PermanentError, digest


def ticket(settings: Mapping[str, Any]) -> str:
    """Blocks while it asks the KDC."""
    try:
        import gssapi
    except ImportError:
        fix = "run `pip install 'encamp[kerberos]'`, or set AUTH_METHOD = \"password\""
        raise PermanentError(f"a Kerberos login to Beaker needs the Python module gssapi; {fix}") from None

    host = urlsplit(settings["HUB_URL"]).hostname or ""
    realm = settings.get("KRB_REALM") or ".".join(host.split(".")[-2:]).upper()
    service = f"{settings.get('KRB_SERVICE') or 'HTTP'}/{host}@{realm}"
    principal, keytab = settings.get("KRB_PRINCIPAL"), settings.get("KRB_KEYTAB")
    # A keytab's ticket stays out of the user's own cache.
    cache = settings.get("KRB_CCACHE") or (keytab and f"MEMORY:{digest([principal, keytab])}")
    store: dict[Any, Any] = {name: value for name, value in (("client_keytab", keytab), ("ccache", cache)) if value}
    as_principal, flag = gssapi.NameType.kerberos_principal, gssapi.RequirementFlag
    # The DCE style leaves the request bare, with no GSSAPI header.
    flags = flag.dce_style | flag.mutual_authentication | flag.replay_detection | flag.out_of_sequence_detection
    try:
        name = gssapi.Name(principal, as_principal) if principal else None
        credentials = gssapi.Credentials(name=name, store=store or None, usage="initiate")
        context = gssapi.SecurityContext(name=gssapi.Name(service, as_principal), creds=credentials, flags=flags)
        return base64.b64encode(context.step() or b"").decode()
    except gssapi.raw.misc.GSSError as error:
        cause = str(error).rpartition("): ")[2]
        raise PermanentError(f"no Kerberos ticket for {service}: {cause}; run `kinit`, or check KRB_REALM") from None
