"""Pods as machines, claims as volumes, and Multus attachments as networks."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from encamp.providers.kubernetes.provider import KubernetesProvider

__all__ = ["KubernetesProvider"]


def __getattr__(name: str) -> object:
    # Loaded on first use, because the `exec` program lives in this package and starts once per Ansible task.
    if name not in __all__:
        raise AttributeError(name)
    from encamp.providers.kubernetes.provider import KubernetesProvider

    return KubernetesProvider
