"""`streamer compile`."""

import time

import click


@click.command()
@click.option("--force", is_flag=True, help="Check every kernel, even if an earlier run has completed.")
def command(force: bool) -> None:
    """Compile the kernels of a worker and of `link`, which otherwise compile on first use. No server is needed.

    `streamer up` and `streamer demo` run this themselves. Use it when building an image.
    """
    start_time = time.monotonic()
    from streamer.local.compilation import are_kernels_compiled, compile_kernels

    if are_kernels_compiled() and not force:
        click.echo("The kernels are compiled already")
        return
    compile_kernels()
    click.echo(f"Compiled the kernels in {time.monotonic() - start_time:.1f} s")
