"""Importing this makes "switchml" a back end of torch.distributed."""

from switchml import _registration

__all__: list[str] = []

_registration.register()
