"""The process behind the `setu` command. Start-up is a large share of a short copy."""

import atexit
import gc
import os


def _start_collecting() -> None:
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def run() -> None:
    # Imports make many objects and no garbage, and the last collection frees nothing of use.
    gc.disable()
    atexit.register(gc.freeze)
    # Arrow imports numpy if it is installed, which would start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps freed pages for each thread: 90 MB more, and no faster.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # pydantic would read every installed distribution's metadata to look for its own plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")

    from setu_pipelines.cli import main  # noqa: PLC0415 (start-up time: after the settings above)

    main.callback = _start_collecting  # called once the named command is imported
    main(prog_name="setu")


if __name__ == "__main__":
    run()
