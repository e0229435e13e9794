"""What `accelerate launch` or `torchrun` told this process, read without importing either."""

import os


def launched_processes() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)
