"""The networks around searched cells, as supernets and stand-alone."""

from nasjax.kernels.lowering import Lowering
from nasjax.networks.nasnet import NASNetNetwork
from nasjax.networks.nb201 import NB201Network
from nasjax.networks.recurrent import RecurrentNetwork

__all__ = ["Lowering", "NASNetNetwork", "NB201Network", "RecurrentNetwork"]
