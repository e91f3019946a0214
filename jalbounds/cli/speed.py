"""`jalbounds speed`."""

from typing import Annotated

import typer

from jalbounds.cli.options import positive

_AGREEMENT = {None: "not checked", True: "agrees", False: "DIFFERS"}


def speed(
    jobs: Annotated[
        list[str] | None,
        typer.Argument(
            help="Some of predict, small, large, kantorovich, learn, vmap and source; by default all."
        ),
    ] = None,
    scale: Annotated[float, typer.Option(callback=positive, help="A factor on the size of every job.")] = 1.0,
    check: Annotated[
        bool | None, typer.Option(help="Compare the results with the CPU's. By default, on any other device.")
    ] = None,
) -> None:
    """Time the hot paths on this machine's device, each beside its floor."""
    import jax

    from jalbounds.core.checks import require
    from jalbounds.integrations.experiments.paths import JOBS
    from jalbounds.integrations.experiments.report import print_header, print_machine, print_row
    from jalbounds.integrations.experiments.speed import TITLES, timings

    print_machine()
    print_header(*TITLES, "the CPU's result")
    wrong, check = [], jax.default_backend() != "cpu" if check is None else check
    for one in timings(jobs or list(JOBS), scale, check=check):
        print_row([*one.cells, _AGREEMENT[one.agrees]])
        wrong += [one.job] * (one.agrees is False)
    require(not wrong, f"this device's results differ from the CPU's: {'; '.join(wrong)}")
