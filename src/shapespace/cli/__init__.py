"""The shapespace command."""

import gc


def main() -> None:
    """Run the command."""
    # Imports and figures allocate millions of small objects, of which few are garbage. Collecting
    # less often, and not at exit, saves a tenth of a small run.
    gc.set_threshold(200_000, 20, 20)
    from shapespace.cli.commands import app

    try:
        app(prog_name="shapespace")
    finally:
        gc.freeze()
