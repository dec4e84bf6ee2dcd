"""The SDK's part: clouds.yaml, every way to log in, renewing the token, and the service catalog. It blocks."""

from __future__ import annotations

import importlib.util
import logging
import os
import ssl
import threading
import time
from typing import Any, NamedTuple

from keystoneauth1 import exceptions as sdk

from encamp.provider import PermanentError, TransientError, suggest
from encamp.providers.openstack import errors
from encamp.providers.openstack.options import OpenStackOptions

_CONNECTIONS = 32
_CONNECT_SECONDS = 10.0
_SECONDS_FOR_FIRST_CONTACT = 3.0
_VARIABLES = "envvars"  # the SDK's name for the cloud that OS_* describe
_HOW = "set the provider's `cloud` to an entry of clouds.yaml, or load the project's OS_* variables"

if importlib.util.find_spec("openstack") is None:  # it is slow to load, so that waits for the first call
    raise ModuleNotFoundError(name="openstack")

logging.getLogger("keystoneauth").addHandler(logging.NullHandler())  # its warnings repeat what our errors say


class Identity(NamedTuple):
    project: str
    region: str
    url: str
    roles: list[str]
    is_restricted: bool | None  # None unless it is an application credential


class Login:
    def __init__(self, options: OpenStackOptions, cloud: str | None) -> None:
        self._options, self._cloud = options, cloud
        self._lock = threading.Lock()
        self._config: Any = None
        self._answered = False
        self._silent_since: float | None = None

    def identity(self) -> Identity:
        session = self._session()
        project = self._guarded("Keystone", session.get_project_id)
        if not project:
            raise PermanentError("this OpenStack login is for no project; add `project_name` to it")
        region = self._config.get_region_name("compute")
        if not region:  # the first that has a Nova
            region = next((each.get("region_id") or each.get("region") for each in self._catalog("compute")), "")
        access = self._guarded("Keystone", lambda: session.auth.get_access(session))
        try:
            is_restricted = access.application_credential["restricted"]
        except (AttributeError, KeyError):  # it is another kind of login
            is_restricted = None
        return Identity(project, region or "", session.auth.auth_url, access.role_names, is_restricted)

    def endpoint(self, service_type: str) -> str | None:
        """The URL of a service, or None if the cloud has none."""
        identity = self.identity()
        override = self._config.get_endpoint(service_type)
        if override:
            return str(override).replace("%(project_id)s", identity.project)
        # With no region named, each service keeps to Nova's if it can: the catalog's order may differ between them.
        offered = self._catalog(service_type)
        beside_nova = [each for each in offered if identity.region in (each.get("region_id"), each.get("region"))]
        return next((str(each["url"]) for each in beside_nova or offered), None)

    def _catalog(self, service_type: str) -> list[dict[str, Any]]:
        """The service's endpoints: those of the region, if one is named."""
        session, config = self._session(), self._config
        catalog = self._guarded("Keystone", lambda: session.auth.get_access(session)).service_catalog
        found = catalog.get_endpoints(
            service_type=service_type,
            interface=config.get_interface(service_type) or "public",
            region_name=config.get_region_name(service_type) or None,
        )
        return [endpoint for endpoints in found.values() for endpoint in endpoints]

    def send(self, service: str, method: str, url: str, **given: Any) -> Any:
        """One request. On a 401 the SDK gets a new token and sends it once more."""
        session = self._session()
        # A request is never logged: it may hold user data or a stack's hidden parameters.
        return self._guarded(service, lambda: session.request(url, method, raise_exc=False, log=False, **given))

    def close(self) -> None:
        if self._config:
            self._config.get_session().session.close()

    def _session(self) -> Any:
        with self._lock:
            if self._config is None:
                self._config = self._configured()
            return self._config.get_session()

    def _configured(self) -> Any:
        # These take most of a second to load, which commands that make no call need not pay.
        from keystoneauth1.session import TCPKeepAliveAdapter
        from yaml import YAMLError

        try:
            config = self._chosen()
            session = config.get_session()
        except YAMLError as error:  # its text quotes the line, which may hold the password
            line = getattr(getattr(error, "problem_mark", None), "line", -1) + 1
            raise PermanentError(f"clouds.yaml is not valid YAML near line {line}; mend it") from None
        except PermanentError:
            raise
        except Exception as error:  # the SDK raises every type, a bare Exception included, for a faulty entry
            raise PermanentError(f"cannot use the OpenStack login: {str(error).rstrip('.')}; {_HOW}") from None
        session.timeout = (_CONNECT_SECONDS, self._options.call_timeout)
        for scheme in ("http://", "https://"):
            session.session.mount(scheme, TCPKeepAliveAdapter(pool_maxsize=_CONNECTIONS))
        return config

    def _chosen(self) -> Any:
        from openstack.config import loader

        files = [self._options.clouds_file] if self._options.clouds_file else None
        secure = [os.environ["OS_CLIENT_SECURE_FILE"]] if os.environ.get("OS_CLIENT_SECURE_FILE") else None
        config = loader.OpenStackConfig(files, secure_files=secure, app_name="encamp", load_envvars=not self._cloud)
        clouds = {name: entry for name, entry in config.cloud_config["clouds"].items() if name != "defaults"}
        name = self._cloud or (_VARIABLES if os.environ.get("OS_AUTH_URL") else None)
        in_file = clouds.keys() - {_VARIABLES}
        if name is None and len(in_file) == 1:
            [name] = in_file
        if name is None:
            raise PermanentError(f"no OpenStack cloud is chosen; {_HOW}")
        if name not in clouds:
            file = config.config_filename or "any clouds.yaml"
            raise PermanentError(f"there is no cloud {name!r} in {file}; {suggest(name, clouds)}")
        given: dict[str, Any] = {"region_name": self._options.region} if self._options.region else {}
        auth = clouds[name].get("auth") or {}
        if auth.keys() & {"username", "user_id"} and "password" not in auth and os.environ.get("OS_PASSWORD"):
            given["password"] = os.environ["OS_PASSWORD"]  # as Horizon's clouds.yaml leaves it out
        if os.environ.get("OS_CACERT") and not clouds[name].keys() & {"cacert", "verify", "insecure"}:
            given["cacert"] = os.environ["OS_CACERT"]
        return config.get_one(name, **given)

    def _guarded(self, service: str, call: Any) -> Any:
        """Calls the SDK and classifies what it raises. Replies come back as they are, so an HTTP error is a login's."""
        try:
            result = call()
        except sdk.SSLError as error:
            if not any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
                raise TransientError(f"the TLS connection to {service} broke: {_root(error)}") from error
            fix = "name its certificate authority in `cacert` of clouds.yaml, or in OS_CACERT"
            raise PermanentError(f"cannot trust {service} ({_root(error)}); {fix}") from error
        except sdk.HttpError as error:
            said = errors.message_in(error.response.text) if error.response is not None else error.message
            if error.http_status >= 500 or error.http_status == 429:
                wait = getattr(error, "retry_after", None)
                raise TransientError(f"Keystone: {said}", refused=True, retry_after=wait) from error
            self._forget()
            raise PermanentError(f"Keystone does not accept the login ({said}); check its credentials") from error
        except sdk.DiscoveryFailure as error:
            raise self._unreachable("Keystone", error) from error
        except (sdk.ConnectionError, sdk.InvalidResponse) as error:
            if _never_sent(error):
                raise self._unreachable(service, error) from error
            raise TransientError(f"{service} gave no whole answer: {_root(error)}") from error
        except Exception as error:  # such as the bare Exception for a missing password
            fix = "mend clouds.yaml or the OS_* variables"
            raise PermanentError(f"cannot log in to OpenStack: {error}; {fix}") from error
        self._answered = True
        return result

    def _forget(self) -> None:
        """Makes the next call read the file anew, so that a long-running process sees a changed password."""
        with self._lock:
            self._config = None

    def _unreachable(self, service: str, error: Exception) -> Exception:
        """The error for a failed connection. A cloud that has never answered is more likely wrong than busy."""
        said, fix = _root(error), "check the network and `auth_url`"
        if "CERTIFICATE" in said:
            fix = "name its authority in `cacert` or OS_CACERT"
        self._silent_since = self._silent_since or time.monotonic()
        if self._answered or time.monotonic() - self._silent_since < _SECONDS_FOR_FIRST_CONTACT:
            return TransientError(f"cannot reach {service} ({said}); {fix}", refused=True)
        return PermanentError(f"cannot reach {service} ({said}); {fix}")


def _causes(error: BaseException) -> list[BaseException]:
    earlier = error.__cause__ or error.__context__
    return [error, *(_causes(earlier) if earlier else ())]


def _never_sent(error: Exception) -> bool:
    from urllib3.exceptions import ConnectTimeoutError  # also the base of a refused connection

    return any(isinstance(cause, ConnectTimeoutError) for cause in _causes(error))


def _root(error: Exception) -> str:
    return " ".join(str(_causes(error)[-1]).split())[:300]
