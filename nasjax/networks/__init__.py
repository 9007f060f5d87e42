"""Whole convnets, and the networks around searched cells, as supernets and stand-alone."""

from nasjax.kernels.lowering import Lowering
from nasjax.networks.convnet import ConvNetwork
from nasjax.networks.nasnet import NASNetNetwork
from nasjax.networks.nb201 import NB201Network
from nasjax.networks.recurrent import RecurrentNetwork

__all__ = ["ConvNetwork", "Lowering", "NASNetNetwork", "NB201Network", "RecurrentNetwork"]
