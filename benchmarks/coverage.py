"""Does every bound fail no more often than delta? Run `python -m benchmarks.coverage [TRIALS]`.

Each case repeats a small problem whose true risk is known exactly. The controls must fail, and the script
exits with an error if they do not, if any other case does, or if a form is vacuous on all its problems.
"""

import sys
from collections.abc import Iterator

from benchmarks import (
    coverage_campaigns,
    coverage_classes,
    coverage_models,
    coverage_networks,
    coverage_sources,
    coverage_surrogates,
    coverage_tables,
)
from benchmarks.coverage_problems import DELTAS, Case, Outcome
from jalbounds.integrations.experiments.report import print_header, print_row

CASES = [
    *coverage_classes.CASES,
    *coverage_models.CASES,
    *coverage_networks.CASES,
    *coverage_sources.CASES,
    *coverage_campaigns.CASES,
    *coverage_surrogates.CASES,
    *coverage_tables.CASES,
]


def run(cases: list[Case], trials: int) -> Iterator[tuple[Case, list[Outcome]]]:
    for case in cases:
        yield case, [case.run(trials, delta) for delta in DELTAS]


def main(trials: int = 500) -> int:
    rates = f"fails at δ = {DELTAS[0]}", f"at {DELTAS[1]}"
    print_header("form", "problem", "word", *rates, "true risk", "bound", "trivial")
    faults, informative = [], set()
    for case, outcomes in run(CASES, trials):
        first = outcomes[0]
        figures = [o.failure_rate for o in outcomes] + [first.truth.mean(), first.bound.mean(), first.trivial]
        print_row([case.form, case.problem, first.guarantee, *(f"{figure:.3f}" for figure in figures)])
        for outcome, delta in zip(outcomes, DELTAS, strict=True):
            if outcome.covers(delta) == case.must_fail:
                faults.append(f"{case.form} on {case.problem} fails {outcome.failure_rate:.3f} at {delta}")
        if case.must_fail or first.bound.mean() < first.trivial:
            informative.add(case.form)
    faults += [f"{form} is always vacuous" for form in sorted({case.form for case in CASES} - informative)]
    print("\n".join(faults) or f"\nEvery bound covers in {trials} trials, and every control is caught.")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
