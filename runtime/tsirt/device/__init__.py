"""A functional simulator of the Tsavorite OPU. It models results and faults, never timing."""

from tsirt.device.settings import Settings
from tsirt.device.simulator import VARIANTS, OutOfDeviceMemory, Simulator, Variant, open_device

__all__ = ["VARIANTS", "OutOfDeviceMemory", "Settings", "Simulator", "Variant", "open_device"]
