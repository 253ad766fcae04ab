"""All-reduce that sums in the network, for NumPy, DLPack and PyTorch."""

from switchml import _registration
from switchml._communicator import Communicator, Request
from switchml._error import Error, ErrorCode

__all__ = ["Communicator", "Error", "ErrorCode", "Request"]

_registration.register_once_imported()
