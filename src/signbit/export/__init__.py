"""A model as a bundle for a device, or as a file for other tools. docs/devices.md is the manual.

>>> from signbit import export
>>> bundle = export.write(model, "cortex-m4", "firmware/net", flash="256K")
>>> bundle.footprint.ram
"""

from signbit.export.bundle import FORMATS, TARGETS, Bundle, measure, write
from signbit.export.footprint import Footprint

__all__ = ["FORMATS", "TARGETS", "Bundle", "Footprint", "measure", "write"]
