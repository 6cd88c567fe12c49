"""What a worker's stages need to run: subprocesses, retries, stall detection, CPU accounting and RPC."""
