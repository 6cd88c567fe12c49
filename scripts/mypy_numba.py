"""A mypy plugin: `np.int64(x)` is an `int`, as it is in a Numba kernel, where the call is a cast."""

from collections.abc import Callable

from mypy.plugin import FunctionContext, Plugin
from mypy.types import Type


class NumbaPlugin(Plugin):
    """Gives calls of `np.int64` the type `int`."""

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        """Return the hook that infers the result type of the callable `fullname`, if it has one."""
        if fullname in ("numpy.int64", "numpy.signedinteger"):
            return lambda context: context.api.named_generic_type("builtins.int", [])
        return None


def plugin(version: str) -> type[Plugin]:
    """Return the plugin class. mypy looks for an entry point with this name."""
    return NumbaPlugin
