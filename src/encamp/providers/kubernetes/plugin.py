"""Runs a credential plug-in once for all the calls that wait for it."""

from __future__ import annotations

import asyncio

from encamp.provider import in_thread
from encamp.providers.kubernetes import credentials
from encamp.providers.kubernetes.credentials import Issued, Plugin
from encamp.providers.kubernetes.kubeconfig import Context


class PluginRuns:
    """Keeps what the latest run has issued, in memory, until that expires or is refused."""

    def __init__(self) -> None:
        self._context: Context | None = None
        self._plugin: Plugin | None = None
        self._run: asyncio.Future[Issued] | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._run and not self._run.done())

    async def issued(self, context: Context) -> Issued:
        """Nothing, for a context with no plug-in. A run outlasts its caller's deadline: somebody may be typing."""
        if not credentials.needs_plugin(context):
            return {}
        last = self._result()
        is_usable = self.is_running or (last and not credentials.has_expired(last))
        if self._run is None or context != self._context or not is_usable:
            self.close()
            self._context, self._plugin = context, Plugin(context)
            self._run = asyncio.ensure_future(in_thread(self._plugin.result))
            self._run.add_done_callback(lambda run: run.cancelled() or run.exception())  # its callers may have gone
        return await asyncio.shield(self._run)

    def forget(self, refused: str | None) -> bool:
        """Drops a login that the cluster has refused, unless another call has. True if there may be a newer one."""
        last = self._result()
        if last and refused in (None, f"Bearer {last.get('token')}"):
            self._run = None
        return self._plugin is not None

    def close(self) -> None:
        if self._plugin and self.is_running:
            self._plugin.stop()

    def _result(self) -> Issued | None:
        run = self._run
        return run.result() if run and run.done() and not run.cancelled() and not run.exception() else None
