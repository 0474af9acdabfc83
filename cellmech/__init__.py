"""See how a language model reads a table.

The public names are listed in `__init__.pyi`. Each loads on first use, so importing this is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
