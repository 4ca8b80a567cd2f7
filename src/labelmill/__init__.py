"""Detection datasets to sharded TFRecords that train. The transforms are in labelmill.beam."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi are imported on first use, so that `labelmill --help` answers at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
