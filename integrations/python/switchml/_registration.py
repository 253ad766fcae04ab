"""Tells PyTorch about the back end, without importing PyTorch for those who don't."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

NAME = "switchml"


def register() -> None:
    """The entry point that PyTorch 2.14 and later call by themselves."""
    import torch.distributed as dist

    if dist.is_available() and NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(
            NAME, _create_group, extended_api=True, devices=["cpu", "cuda"]
        )


def _create_group(options: Any, nccl_options: Any) -> Any:
    from switchml.torch._group import Group

    return Group(options, nccl_options)


class _TorchWatcher:
    """A finder that calls register() at the end of `import torch`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "torch" else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            if "torch.distributed" in sys.modules:
                register()

        loader.exec_module = execute_and_register
        return spec


def register_once_imported() -> None:
    """Makes `import switchml` enough, before or after `import torch`."""
    if "torch.distributed" in sys.modules:
        register()
    elif PathFinder in sys.meta_path:
        # Just ahead of the finder that it imitates, so that others keep their turn.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _TorchWatcher())
