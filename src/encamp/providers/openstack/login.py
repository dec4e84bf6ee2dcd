"""The SDK's part: clouds.yaml, every way to log in, renewing the token, and the service catalog. It blocks."""

from __future__ import annotations

import importlib.util
import logging
import os
import ssl
import threading
import time
from typing import Any

from keystoneauth1 import exceptions as sdk

from encamp.provider import PermanentError, TransientError
from encamp.providers.openstack import refusals
from encamp.providers.openstack.options import OpenStackOptions
from encamp.text import suggest

_CONNECTIONS = 32
_CONNECT_SECONDS = 10.0
_SECONDS_FOR_FIRST_CONTACT = 3.0
_VARIABLES = "envvars"  # the SDK's name for the cloud that OS_* describe
_HOW = "set the provider's `cloud` to an entry of clouds.yaml, or load the project's OS_* variables"

if importlib.util.find_spec("openstack") is None:  # it is slow to load, so that waits for the first call
    raise ModuleNotFoundError(name="openstack")

logging.getLogger("keystoneauth").addHandler(logging.NullHandler())  # its warnings repeat what our errors say


class Login:
    def __init__(self, options: OpenStackOptions, cloud: str | None) -> None:
        self._options, self._cloud = options, cloud
        self._lock = threading.Lock()
        self._region: Any = None
        self._answered = False
        self._silent_since: float | None = None

    def identity(self) -> dict[str, str]:
        session = self._session()
        project = self._guarded("Keystone", session.get_project_id)
        if not project:
            raise PermanentError("this OpenStack login is for no project; add `project_name` to it")
        return {"project": project, "region": self._region.get_region_name() or "", "url": session.auth.auth_url}

    def endpoint(self, service_type: str) -> str | None:
        session, region = self._session(), self._region
        if override := region.get_endpoint(service_type):
            return str(override).replace("%(project_id)s", self.identity()["project"])

        def from_catalog() -> str | None:
            catalog = session.auth.get_access(session).service_catalog
            urls = catalog.get_urls(
                service_type=service_type,
                interface=region.get_interface(service_type) or "public",
                region_name=region.get_region_name(service_type) or None,
            )
            return str(urls[0]) if urls else None

        found: str | None = self._guarded("Keystone", from_catalog)
        return found

    def send(self, service: str, method: str, url: str, **given: Any) -> Any:
        """One request. On a 401 the SDK gets a new token and sends it once more."""
        session = self._session()
        # A request is never logged: it may hold user data or a stack's hidden parameters.
        return self._guarded(service, lambda: session.request(url, method, raise_exc=False, log=False, **given))

    def close(self) -> None:
        if self._region:
            self._region.get_session().session.close()

    def _session(self) -> Any:
        with self._lock:
            if self._region is None:
                self._region = self._configured()
            return self._region.get_session()

    def _configured(self) -> Any:
        # These take most of a second to load, which commands that make no call need not pay.
        from keystoneauth1.session import TCPKeepAliveAdapter
        from yaml import YAMLError

        try:
            region = self._chosen()
            session = region.get_session()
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
        return region

    def _chosen(self) -> Any:
        from openstack.config import loader

        files = [self._options.clouds_file] if self._options.clouds_file else None
        secure = [path] if (path := os.environ.get("OS_CLIENT_SECURE_FILE")) else None
        config = loader.OpenStackConfig(files, secure_files=secure, app_name="encamp", load_envvars=not self._cloud)
        clouds = {name: entry for name, entry in config.cloud_config["clouds"].items() if name != "defaults"}
        name = self._cloud or (_VARIABLES if os.environ.get("OS_AUTH_URL") else None)
        if name is None and len(in_file := clouds.keys() - {_VARIABLES}) == 1:
            [name] = in_file
        if name is None:
            raise PermanentError(f"no OpenStack cloud is chosen; {_HOW}")
        if name not in clouds:
            raise PermanentError(
                f"there is no cloud {name!r} in {config.config_filename or 'any clouds.yaml'}; " + suggest(name, clouds)
            )
        given: dict[str, Any] = {"region_name": self._options.region} if self._options.region else {}
        auth = clouds[name].get("auth") or {}
        if auth.keys() & {"username", "user_id"} and "password" not in auth and os.environ.get("OS_PASSWORD"):
            given["password"] = os.environ["OS_PASSWORD"]  # as Horizon's clouds.yaml leaves it out
        return config.get_one(name, **given)

    def _guarded(self, service: str, call: Any) -> Any:
        """Replies come back as they are, so an HTTP error here is one of logging in: nothing was sent yet."""
        try:
            result = call()
        except sdk.SSLError as error:
            if not any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error)):
                raise TransientError(f"the TLS connection to {service} broke: {_root(error)}") from error
            fix = "name its certificate authority in `cacert` of clouds.yaml, or in OS_CACERT"
            raise PermanentError(f"cannot trust {service} ({_root(error)}); {fix}") from error
        except sdk.HttpError as error:
            said = refusals.words_in(error.response.text) if error.response is not None else error.message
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
            raise PermanentError(
                f"cannot log in to OpenStack: {error}; mend clouds.yaml or the OS_* variables"
            ) from error
        self._answered = True
        return result

    def _forget(self) -> None:
        """The next call reads the file anew, so a long-running process sees a changed password."""
        with self._lock:
            self._region = None

    def _unreachable(self, service: str, error: Exception) -> Exception:
        """A cloud that has never answered is more likely wrong than busy, so it gets little patience."""
        said = _root(error)
        fix = (
            "name its authority in `cacert` or OS_CACERT"
            if "CERTIFICATE" in said
            else "check the network and `auth_url`"
        )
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
