"""One module per command, each of which defines `command`. Slow imports are deferred, to keep `--help` fast."""
