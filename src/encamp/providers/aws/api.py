"""Calls to AWS: the SDK in threads, with its own retries off, as the reconciler has those."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from botocore import exceptions as sdk

from encamp.provider import PermanentError, TransientError
from encamp.providers.aws import errors
from encamp.providers.aws.errors import RefusalError
from encamp.providers.aws.options import AwsOptions

Item = Mapping[str, Any]

_THREADS = 32
_CONNECT_SECONDS = 5
_READ_SECONDS = 45
_SECONDS_FOR_FIRST_CONTACT = 3.0
_MOST_FILTER_VALUES = 200
# EC2 throttles listings that ask for no page size hardest. Those with None have no pages.
_PAGE_SIZES = {
    "describe_instance_types": 100,
    "describe_replace_root_volume_tasks": 50,
    "describe_route_tables": 100,
    "describe_volumes": 500,
    **dict.fromkeys(["describe_addresses", "describe_availability_zones", "describe_key_pairs"]),
}


def filters(wanted: Mapping[str, str | Sequence[str]]) -> list[dict[str, Any]]:
    return [
        {"Name": name, "Values": [value] if isinstance(value, str) else list(value)} for name, value in wanted.items()
    ]


class Api:
    def __init__(self, options: AwsOptions) -> None:
        self.known_account: str | None = None
        # An endpoint of AWS's own serves EC2 alone. Any other stands in for all of AWS.
        is_own = any(domain in (options.endpoint or "") for domain in (".amazonaws.com", ".api.aws"))
        self.stand_in = None if is_own else options.endpoint
        self._options = options
        self._threads = ThreadPoolExecutor(_THREADS, "aws")
        self._lock = threading.Lock()  # a client may be shared by threads, and a session may not
        self._session: Any = None
        self._signed = threading.local()  # the key of each thread's latest call
        self._clients: dict[str, Any] = {}
        self._answered = False
        self._silent_since: float | None = None

    async def call(self, action: str, *, service: str = "ec2", transient: Collection[str] = (), **given: Any) -> Item:
        """Sends one request, without the arguments that are None. The codes in `transient` mean "not yet"."""
        arguments = {name: value for name, value in given.items() if value is not None}
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._send, service, action, arguments, transient)

    async def try_call(self, action: str, ignore: Collection[str], **given: Any) -> Item | None:
        """Makes a call, and returns None when AWS refuses it with a code in `ignore`."""
        try:
            return await self.call(action, **given)
        except RefusalError as error:
            if error.code not in ignore:
                raise
            return None

    async def describe(self, action: str, key: str, wanted: Mapping[str, str | Sequence[str]]) -> list[Item]:
        """Lists all that matches. Even ids go in a filter: as an argument, one unknown id fails the whole call."""
        return await self.pages(action, key, Filters=filters(wanted))

    async def describe_each(self, action: str, key: str, name: str, values: Collection[str]) -> list[Item]:
        ordered, found = sorted(values), []
        for start in range(0, len(ordered), _MOST_FILTER_VALUES):
            found += await self.describe(action, key, {name: ordered[start : start + _MOST_FILTER_VALUES]})
        return found

    async def pages(self, action: str, key: str, **given: Any) -> list[Item]:
        given["MaxResults"] = _PAGE_SIZES.get(action, 1000)
        page = await self.call(action, **given)
        found = list(page.get(key, ()))
        while page.get("NextToken"):
            page = await self.call(action, **given, NextToken=page["NextToken"])
            found += page.get(key, ())
        return found

    async def account(self) -> str:
        account = self.known_account or str((await self.call("get_caller_identity", service="sts"))["Account"])
        self.known_account = account
        return account

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for client in list(self._clients.values()):
            client.close()

    def _client(self, service: str) -> Any:
        # These take a third of a second to load, which commands that make no call need not pay.
        from botocore.config import Config

        options = self._options
        with self._lock:
            if service not in self._clients:
                self._session = self._session or self._new_session()
                if not options.region:
                    raise PermanentError("no AWS region is set; give the provider a `region`, or set AWS_REGION")
                config = Config(
                    retries={"total_max_attempts": 1},
                    connect_timeout=_CONNECT_SECONDS,
                    read_timeout=_READ_SECONDS,
                    max_pool_connections=_THREADS,
                    user_agent_extra="encamp",
                )
                url = options.endpoint if service == "ec2" else self.stand_in
                client = self._session.create_client(service, options.region, endpoint_url=url, config=config)
                client.meta.events.register("before-send", self._note_key)
                self._clients[service] = client
            return self._clients[service]

    def _new_session(self) -> Any:
        from botocore.session import Session

        session = Session(profile=self._options.profile)
        # Before the credentials: the SDK assumes a role with a client of its own, which must keep to the same place.
        session.set_config_variable("region", self._options.region)
        if self.stand_in:
            session.register("before-call.sts", lambda params, **_: params.update(url=self.stand_in))
        credentials = session.get_credentials()
        if credentials is None:
            raise sdk.NoCredentialsError
        asks_for_a_code = credentials.method == "assume-role" and "mfa_serial" in session.get_scoped_config()
        if asks_for_a_code and not (sys.stdin and sys.stdin.isatty()):
            raise PermanentError(errors.NO_MFA_PROMPT)
        return session

    def _send(self, service: str, action: str, arguments: dict[str, Any], transient: Collection[str]) -> Item:
        from botocore.parsers import ResponseParserError

        try:
            answer: Item = getattr(self._client(service), action)(**arguments)
        except sdk.ClientError as error:
            self._answered = True
            said, status = error.response.get("Error", {}), error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = said.get("Code") or str(status)
            is_login = error.operation_name.startswith("AssumeRole")
            if code in errors.EXPIRED and not is_login and self._has_new_key():
                raise TransientError(f"{code}: the credentials have been renewed", refused=True) from error
            if is_login or code in errors.EXPIRED:
                self._forget_credentials()
            name = f"{'sts' if is_login else service}:{error.operation_name}"
            raise errors.classify(name, status, code, said.get("Message") or "", transient) from error
        except sdk.ConnectionError as error:
            raise self._unreachable(error) from error
        except (sdk.HTTPClientError, sdk.IncompleteReadError, ResponseParserError) as error:
            said = _first_line(error).partition(", invalid XML")[0]
            raise TransientError(f"AWS gave no whole answer: {said}") from error
        except EOFError:  # a profile further along the chain has asked
            raise PermanentError(errors.NO_MFA_PROMPT) from None
        except sdk.NoCredentialsError as error:
            self._forget_credentials()
            raise PermanentError(f"there are no AWS credentials; {errors.LOG_IN}") from error
        except (sdk.ParamValidationError, sdk.InvalidRegionError) as error:
            raise PermanentError(" ".join(str(error).split())) from error
        except sdk.BotoCoreError as error:
            self._forget_credentials()
            raise PermanentError(f"cannot log in to AWS: {_first_line(error)}; {errors.LOG_IN}") from error
        self._answered = True
        return answer

    def _has_new_key(self) -> bool:
        """Reads the credentials anew. Keys in the process's environment can never change, so waiting is of no use."""
        with self._lock:
            try:
                session = self._new_session()
                key = session.get_credentials().get_frozen_credentials().access_key
            except (sdk.BotoCoreError, sdk.ClientError):
                return False
            if key == getattr(self._signed, "key", key):
                return False
            self._session, self._clients, self.known_account = session, {}, None
            return True

    def _note_key(self, request: Any, **_: Any) -> None:
        self._signed.key = str(request.headers.get("Authorization")).partition("Credential=")[2].partition("/")[0]

    def _forget_credentials(self) -> None:
        """Makes the next call read the credentials anew, and so see a renewed file."""
        with self._lock:
            self._session, self._clients, self.known_account = None, {}, None

    def _unreachable(self, error: Any) -> Exception:
        """The error for a failed connection. An endpoint that has never answered is more likely wrong than busy."""
        message = f"cannot reach AWS ({_first_line(error)}); check the network, and the `region` and `endpoint`"
        self._silent_since = self._silent_since or time.monotonic()
        # TLS can also break after the request has gone out.
        refused = not isinstance(error, sdk.SSLError)
        if self._answered or time.monotonic() - self._silent_since < _SECONDS_FOR_FIRST_CONTACT:
            return TransientError(message, refused=refused)
        return PermanentError(message)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
