"""The options of `serve` that turn the resource driver on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from encamp.compat.driver.listener import Settings
    from encamp.spec.restrictions import SandboxLimits
    from encamp.store.store import Store

_OPTIONS = {
    "driver_listen": ("HOST:PORT", "Offer the resource-driver protocol here."),
    "driver_token_file": ("FILE", "The token that the resource driver's callers must send."),
    "driver_tls_cert": ("FILE", "The resource driver's certificate."),
    "driver_tls_key": ("FILE", "The key of that certificate."),
    "driver_client_ca": ("FILE", "Admit only callers with a certificate from this authority."),
    "kafka": ("HOST:PORT", "Publish the resource driver's results to this broker."),
    "kafka_requests": ("DRIVER[=TOPIC]", "Take this driver's requests from Kafka too."),
}


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets them as one argument, `driver_settings`, which is None while the driver is off."""

    @functools.wraps(command)
    def gathered(**arguments: Any) -> Any:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(name))}
        if not given:
            return command(driver_settings=None, **arguments)
        from encamp.compat.driver.listener import Settings

        return command(driver_settings=Settings.read(**given), **arguments)

    for name, (metavar, text) in reversed(_OPTIONS.items()):
        flag = f"--{name.replace('_', '-')}"
        click.option(flag, metavar=metavar, help=text, multiple=name == "kafka_requests")(gathered)
    return gathered


def serving(settings: Settings | None, store: Store, sandbox: SandboxLimits) -> AbstractAsyncContextManager[object]:
    if settings is None:
        return nullcontext()
    from encamp.compat.driver import listener

    return listener.serving(settings, store, sandbox)
