"""Write a Cordis plugin: a contract, a function, and `plugin.run()`."""

from cordis_sdk.context import Context
from cordis_sdk.errors import CordisError
from cordis_sdk.plugin import CordisPlugin, register_method

__all__ = ["Context", "CordisError", "CordisPlugin", "register_method"]
