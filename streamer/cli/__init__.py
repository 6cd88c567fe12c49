"""The `streamer` command."""

import atexit
import gc
import os
import pkgutil
from importlib import import_module
from typing import Any

import click

from streamer.cli import commands
from streamer.errors import StreamerError, UsageError

REJECTIONS_EXIT_STATUS = 3

# The matrices are small, and idle BLAS threads spin on a core that Kafka or another worker needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Collecting Numba's objects at exit would take 0.2 s, and the operating system frees the memory anyway.
atexit.register(gc.freeze)


class LazyCommandGroup(click.Group):
    """A group with one command for each module of `commands`, which is imported on demand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names, without importing their modules."""
        return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command `cmd_name`, or return None if there is none."""
        if cmd_name not in self.list_commands(ctx):
            return None
        return import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}").command

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and translate the project's exceptions to click's, which set the exit status."""
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from None
        except StreamerError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="streamer")
def main() -> None:
    """Find which accounts on different social networks have the same owner, and which behave alike.

    Exit status: 0 success; 1 failure; 2 usage error; 3 completed, but some records were rejected.
    """
