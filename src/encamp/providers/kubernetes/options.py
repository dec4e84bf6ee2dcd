"""The keys under `providers.NAME`."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from encamp.provider import Line, LocalPath, Settings, as_list
from encamp.providers.kubernetes import kubeconfig as kubeconfigs

_Files = Annotated[tuple[LocalPath, ...], BeforeValidator(as_list, json_schema_input_type=Line | list[Line])]


class KubernetesOptions(Settings):
    """Which cluster, and where in it."""

    kubeconfig: _Files = Field(
        default_factory=lambda: tuple(kubeconfigs.usual_files()),
        validate_default=True,
        min_length=1,
        description="One file or several. Default: $KUBECONFIG, else ~/.kube/config.",
    )
    context: Line | None = Field(None, description="Default: the current one.")
    namespace: Line | None = Field(None, description="It must exist. Default: the context's.")
    server: Line | None = Field(None, description="The API server's URL. Default: the context's.")
    autoscaling: bool = Field(False, description="A pod that fits no node waits for one, up to its `timeout`.")

    @field_validator("server")
    @classmethod
    def _is_a_url(cls, server: str | None) -> str | None:
        if server and not kubeconfigs.is_url(server):
            raise ValueError(f"{server!r} is not a URL; write one such as https://k8s.example.test:6443")
        return server and server.rstrip("/")

    @field_validator("namespace")
    @classmethod
    def _is_a_label(cls, name: str | None) -> str | None:
        if name and (len(name) > 63 or name.strip("abcdefghijklmnopqrstuvwxyz0123456789-")):
            raise ValueError(f"{name!r} cannot be a namespace; use up to 63 lower-case letters, digits and '-'")
        return name

    @model_validator(mode="after")
    def _pin_what_is_current(self, info: ValidationInfo) -> KubernetesOptions:
        """Fills in the context, server and namespace, so that `kubectl config use-context` cannot mislead `down`."""
        if not (info.context or {}).get("stored"):
            with suppress(kubeconfigs.KubeconfigError):  # the first call reports it
                found = kubeconfigs.load(self.kubeconfig, self.context, self.server)
                vars(self).update(context=found.name, server=found.server, namespace=self.namespace or found.namespace)
        return self
