"""Runs the bundled controller for groups that were given none."""

import atexit
import contextlib
import os
import secrets
import subprocess
import threading
import weakref

from switchml import _bundle
from switchml._error import Error, ErrorCode

_ANNOUNCEMENT = "listening on "
# A launcher may kill what outlives a rank, while others still fetch their results.
_EXIT_PATIENCE_SECONDS = 2.0


class PrivateController:
    """Ends once this object or this process has gone, and the last rank has left."""

    def __init__(self, host: str) -> None:
        self.token = secrets.token_hex(16)
        environment = {**os.environ, "SWITCHML_TOKEN": self.token}
        if not environment.get("SWITCHML_LOG", "").strip():
            environment["SWITCHML_LOG"] = "warn"
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        program = _bundle.find("bin/switchml-controller")
        process = subprocess.Popen(
            [program, "--listen", listen, "--until-stdin-closes"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment,
            # Ranks that catch Ctrl-C may still need it.
            start_new_session=True,
        )
        assert process.stdin is not None
        assert process.stdout is not None
        self._lifeline = process.stdin
        weakref.finalize(self, self._lifeline.close).atexit = False
        self._reaper = threading.Thread(
            target=process.wait, name="switchml-reap", daemon=True
        )
        self._reaper.start()
        _reapers.add(self._reaper)
        with process.stdout:
            line = process.stdout.readline().decode(errors="replace").strip()
        if not line.startswith(_ANNOUNCEMENT):
            raise Error(
                ErrorCode.UNAVAILABLE,
                f"{program} did not start on {listen}; see its message above, or "
                "start one yourself and set SWITCHML_CONTROLLER",
            )
        self.address = line.removeprefix(_ANNOUNCEMENT)

    def release(self) -> None:
        self._lifeline.close()


_by_host: weakref.WeakValueDictionary[str, PrivateController]
_by_host = weakref.WeakValueDictionary()
_reapers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def listening_on(host: str) -> PrivateController:
    """The groups that this process leads share one, for as long as any holds it."""
    with contextlib.suppress(KeyError):
        return _by_host[host]
    controller = _by_host[host] = PrivateController(host)
    return controller


def _release_all() -> None:
    for controller in list(_by_host.values()):
        controller.release()
    _by_host.clear()


@atexit.register
def _see_off() -> None:
    _release_all()
    for reaper in list(_reapers):
        reaper.join(_EXIT_PATIENCE_SECONDS)


# A child that kept the pipe would hide its parent's death.
os.register_at_fork(after_in_child=_release_all)
