"""Everything that a bound can rest on. A certificate is as strong as its weakest premise."""

import dataclasses
from collections.abc import Iterable

from jalbounds.core.checks import check_choice

GUARANTEES = ("certified", "conditional", "indicative")
"""From the strongest to the weakest."""


@dataclasses.dataclass(frozen=True)
class Premise:
    """The strongest guarantee that it `allows`, its wording, and the `details` that calling it fills in."""

    allows: str
    wording: str
    upheld: str = ""
    """What enforces it, or else how the user is told. docs/proofs.md lists these. A gap has none."""
    details: tuple[str | float, ...] = ()

    def __call__(self, *details: str | float) -> "Premise":
        return dataclasses.replace(self, details=details)

    def __str__(self) -> str:
        return self.wording.format(*self.details)


def weakest_first(premises: Iterable[Premise]) -> list[Premise]:
    """Each once. The first decides the guarantee."""
    return sorted(dict.fromkeys(premises), key=lambda one: -GUARANTEES.index(one.allows))


_LISTED = "only you can know it, so the result lists it"
_ON_RECORD = "a loop records the design, and refuses a claim that contradicts it. In Python you state it"


def _stated(wording: str, upheld: str = _LISTED) -> Premise:
    """A fact that the user can know."""
    return Premise("certified", wording, upheld)


def _assumed(wording: str, upheld: str = "the word is `conditional`, which allows no stop") -> Premise:
    """An assumption on labels, which data can only refute."""
    return Premise("conditional", wording, upheld)


def _unproved(wording: str) -> Premise:
    """A gap in the proof."""
    return Premise("indicative", f"not proved: {wording}")


DESIGNS = {
    "sampled": _stated(
        "the labelled rows were drawn at random (uniformly, or with replacement from the stated "
        "distribution), and their number was fixed before their labels were seen",
        _ON_RECORD,
    ),
    "chosen": _stated(
        "all labelled rows and their weights were fixed before any of their labels was seen, "
        "and labels are independent given the features; the risk is a mean over that noise",
        _ON_RECORD + ". Groups make the result `indicative`",
    ),
    "noise-free": _stated("each row has one fixed label; the rows may have been picked in any way"),
    "adaptive": _stated("later rows were picked with the help of earlier labels"),
}
"""A design is a way of picking the rows to label."""


def of_design(design: str | None, *covered: str) -> Premise:
    """The premise that `design` gives a theorem whose proof covers the designs `covered`."""
    if design is None:
        return _unproved("how the labelled rows were picked is unknown")
    check_choice("design", design, DESIGNS)
    uncovered = _unproved("this form does not cover the {} design ({})")
    return DESIGNS[design] if design in covered else uncovered(design, str(DESIGNS[design]))


# Bounds over a class.
WITHIN_RANGES = _stated(
    "the rows and labels lie within the setting's ranges", "rows and labels outside them are refused"
)
COMPLEXITIES = {
    "closed-form": _stated("the class was fixed before the labels were seen"),
    "monte-carlo": _stated("the class and the key were fixed before the labels were seen"),
    "estimate": _unproved("the complexity is an estimate that tends to be too low"),
}
NO_CONSTANTS = _unproved("the class states no constants, so the model's own stand in for them")
IID_POOL = _stated("the pool is i.i.d., and the class and any scaling were fixed without seeing it")
FIXED_RADII = _stated("the {} radii were fixed before the labels were seen")
UNCOUNTED = _unproved("rows drawn from a q that is not uniform need their counts")
OF_MEASURE = _assumed("{}", "a measure of your own states this itself, and the word is `conditional`")
SAME_LABELS = _unproved("this shift treats the labels as if their distribution were the same at every row")
SMOOTH = _assumed(
    "two rows' {} differ by at most label_smoothness times their distance",
    "the word is `conditional`, and `indicative` if the labelled rows refute it",
)
_REFUTED = "label_smoothness is refuted"
ROUGH_PAIR = _unproved(_REFUTED + ": the labels of rows {} and {} differ by more than it allows")
ROUGH_HALVES = _unproved(_REFUTED + ": two halves of the labels differ by more than it and chance allow")
NO_POSSIBLE_LABEL = _unproved(_REFUTED + ": it leaves some row no possible label")
LABELS_IN_RANGE = _stated("the labels lie within their range", "a label outside it is refused")
OBJECTIVE = _unproved("this is the objective J, and the query depends on the model and the labels")
WORST_LOSS = _stated("an unlabelled row counts with its worst loss over labels", "the formula does this")
GAUSSIAN_MODEL = _unproved("the shift is a mean under the fitted Gaussian model, which may be wrong")

# PAC-Bayes.
FIXED_PRIOR = _stated("the prior was fixed without the labels that the empirical risk uses")
BELOW_MAX_LOSS = _stated("no loss exceeds max_loss", "a risk above it is refused")
EXACT_RISK = _stated(
    "the empirical risk is the exact mean over the posterior, not an estimate from drawn models "
    "(declare one with posterior_draws)"
)
SAMPLED_RISK = _stated(
    "the empirical risk is the mean over posterior_draws independent models, each scored on all m rows, "
    "and drawn once, after the posterior, m and their number were fixed"
)
RECORDED_CHANCES = _stated("each row was drawn at random, with a recorded chance of at least p/max_weight")
FIXED_BET = _stated("eta and max_weight were fixed before the first draw, and no loss exceeds max_loss")
ABOVE_ERROR_RATE = _stated("the loss that was bounded is at least the 0/1 loss")
WHOLE_VOTE = _stated("the vote is that of the whole posterior, not of some models drawn from it")
EXACT_DISSENT = _stated("the dissent is exact, and is that of every row of the pool")
COINS = _stated(
    "each row of the pass was asked for by its own coin, with the stated chance, and the pass stopped "
    "without a look at later rows",
    "`train_certified` tosses the coins itself. For a pass of your own, the result lists it",
)
NO_COINS = _unproved("`asked` or `counts` are numbers and not masks, as in an objective")
UNSEEN_PASS = _stated(
    "the prior, the bet, and the rules for the chances and the guesses were fixed without the rows of the "
    "pass, features included, and no possible row has a chance as low as the bet",
    "`train_certified` splits the pool first. For a pass of your own, the result lists it",
)
DRAWN_ONCE = _stated(
    "the model was drawn once from the posterior, and not again for a better number",
    "`train_certified` draws once, and a checkpoint keeps that draw",
)
FIXED_MODEL = _stated(
    "the model was fixed without the rows of the pass, and their number owes nothing to their labels",
    "`train_certified` splits the pool first, and trains on none of them. For a pass of your own, the result "
    "lists it",
)
ONE_RUN = _stated("this run was not chosen among others, such as other keys or networks, for its bound")
ONE_NUMBER_OF_DRAWS = _stated("posterior_draws was not chosen among others for its bound")
UNSEEN_POOL = _stated("the model's init and score, and any scaling of the rows, owe nothing to this pool")
SAME_RULE = _stated(
    "you predict {}", "the run reads the rule off the outputs before the first label, and names it"
)
SAME_ARITHMETIC = _stated(
    "you run the network as the pass did: under jit, on {}, at {} matmul precision",
    "the pass uses your device and precision, and names them",
)
OWN_LABELS = _stated("a row's label does not depend on the model, or on which other rows were asked for")

# A source.
OTHER_SOURCE = _stated(
    "the source owes nothing to the rows that certify: it holds none of them, and no row of their groups",
    "a row with a copy or a near copy in the source never certifies. Other ties only you can know, so the "
    "result lists it",
)
UNKNOWN_SMOOTHNESS = _unproved("nobody knows how far the labels of two rows can differ for their distance")
LEARNED_SITES = _unproved(
    "the features, the distance and the sites' weights are learned from the same labels"
)

# A user's table.
FIXED_FEATURES = _stated("the features and the seed were fixed before the labels were seen")
NO_OTHER_CLASS = _stated(
    "the pool has no class but these {}", "a label of another class is refused, or withholds the stop"
)
STATED_RANGE = _stated(
    "no label lies outside {:.6g} to {:.6g}", "a label outside it makes the result `indicative`"
)
RANGE_SEEN = _assumed("no label lies outside {:.6g} to {:.6g}, the range seen")
RANGE_REFUTED = _unproved("the range {:.6g} to {:.6g} is refuted: labels run from {:.6g} to {:.6g}")
SHARED_NOISE = _unproved("{}, so their labels are not independent")
SEEN_GROUPS = _assumed(
    "the groups that audit are as good as new, though their categories and text shaped the features"
)
REAL_LABEL = _assumed("{} is a real label{}")

# Audits.
ZERO_OR = _stated("the loss is 0 or {:g}", "any other loss is refused")
AT_MOST = _stated(
    "no loss exceeds {:g}",
    "a larger loss is refused. In a loop, a prediction that far off on any row makes the result `indicative`",
)
BLIND_LABELS = _stated(
    "the audit's labels were given without sight of the model's answers",
    "no sheet shows a prediction or marks an audit row, and a label that was skipped, changed or given "
    "unasked never speaks for the model",
)
ONLY_CHECK = _stated("this is the only check, on these rows or on any others")
COUNTED = _stated("every check is counted, and earlier checks decided only whether to stop")
FIXED_SIZE = _stated(
    "the number of audit rows was fixed before their labels were seen",
    "a loop's test holds at any size. `audit` never advises growing any other",
)
IID_ROWS = _stated(
    "the pool's rows are independent draws from one population",
    "a repeated identifier, copies and near copies are found and become groups. `draw_audit` sees no rows, "
    "so pass it `find_groups(X)`",
)
IID_GROUPS = _stated(
    "the groups ({}) are independent draws from one population",
    "each group lies on one side of the split, and gives the audit one random row. The sentence names the "
    "groups",
)
SAME_POPULATION = _stated(
    "new rows come from the same population, which later ones may not",
    "the sentence says that later rows may differ, and a loop says so if the error rises with the date or "
    "row order",
)
UNSEEN_ROWS = _stated(
    "the audit rows, features included, played no part in making the model",
    "a loop keeps them, and their groups, from its model. `audit` checks `trained_on`",
)
FINISHED_MODEL = _stated(
    "the model owes nothing to the draw of the audit rows or to their labels",
    "the draw is fresh unless you give a seed. A loop notices later training, and `audit` checks "
    "`trained_on`",
)
UNCOUNTED_TRAINING = _unproved("the model was trained on rows that the draw did not count as used")


def independent(grouped_by: str) -> Premise:
    """Of rows, or of groups if there are any."""
    return IID_GROUPS(grouped_by) if grouped_by else IID_ROWS


# A campaign.
ONE_CAMPAIGN = _stated(
    "this campaign was not chosen among others, such as other seeds, for its result",
    "a loop on an export goes on from the δ that was spent. After a deleted record only you can know it, "
    "so the result lists it",
)
GIVEN_LABELS = _stated(
    "whether a row came with a label owed nothing to the other rows",
    "the rows without a label must pass by themselves",
)
OWN_MODEL = _stated(
    "your model owes nothing to the rows that are set aside, features included",
    "a campaign fits a clone without those rows. For a model that was fitted elsewhere, you must state it "
    "with `unseen`",
)
UNKNOWN_ORDER = _stated(
    "your model owes nothing to the audit's order or labels, though it may have learned the table otherwise",
    "the order is fresh unless you give a seed, and the sentence claims nothing beyond this table's rows",
)
HONEST_COLUMNS = _stated(
    "no column was made from the labels that came with the table; too few rows came without one to show that",
    "those few rows must all be labelled, and must not contradict the goal",
)
SEEN_TABLE = _assumed("your model never saw these rows; state that with unseen=True or --unseen")
OF_THE_BOX = _stated(
    "inputs are independent and uniform on the box, on each one's scale; one part of it may hold "
    "all the misses",
    "each audit point is drawn on its own, after the model is frozen",
)
TRUE_RUNS = _stated(
    "each audit value is what one new run gave at the point that was asked for, and no run was repeated "
    "for a better one",
    "a point cannot be skipped or moved, and a run that failed or was corrected is a miss",
)
ROUNDED_POINTS = _stated(
    "the audit's points were told rounded, and that rounding made no difference to which runs missed",
    "the rounding must be slight, and the error is the larger of those at the point as asked and as told",
)
RIGHT_LABELS = _stated(
    "each label that a person gave is right, as it stands now",
    "after a correction the bound is worked out again. A skipped row counts as wrong",
)
UNKNOWN_DRAWS = _stated(
    "which rows were labelled or deleted, and any model of yours, owed nothing to the audit's later draws",
    "each draw is made when it is asked for, from a seed that is fresh unless you give one",
)
KEPT_ALIKE = _stated(
    "{} rows were deleted for what they hold, and none was kept for its label or for the audit's result",
    "a deleted row never speaks for the model, and an audit whose rows were clearly spared is given up",
)
SPARED_ROWS = _unproved("many rows were deleted but hardly any of the audit's, which so stand for no others")
NO_AUDIT = _unproved("no audit of this model has a label yet")
NO_SHARE = _unproved("the audit's share of delta belongs to the campaign's own model")
SEEN_RESERVE = _assumed("the rows set aside are as good as new, though a picker saw them first")

# A loop's history.
FRESH = "`jalbounds audit --fresh --sheet`"
REUSED_ROWS = _stated(
    "the audit's results decided only whether to stop, train on or audit on, and shaped none of its models",
    "its labels do not train while it runs, and the record counts each model before its result is shown",
)
SPLIT_GROUPS = _unproved(
    "{}, which was not known when rows were set aside, so the model may have seen other rows of the audit's "
    "groups. Any stop is withdrawn; begin again with the labels so far, which keeps groups whole"
)
OUTDATED = _unproved(f"training went on after the audit was drawn; draw a new one with {FRESH}")
LIMIT_READ_OFF = _assumed("the largest possible error, {:g}, was read off the data; state it with --max-loss")
LIMIT_REFUTED = _unproved("the prediction for row {} {}, which exceeds the limit of {:g}; raise --max-loss")
LABELS_IN_TABLE = _unproved(
    "audit rows have labels in the table's target column, so they may have been used in training; "
    "draw new ones with --fresh"
)
LATE_PREDICTIONS = _stated(
    "these predictions, shown after the audit had labels, were made without those",
    "an export keeps audit labels out of its target column, and the result lists it",
)
FAIR_CORRECTIONS = _assumed("{} replaced label(s) were corrected without regard to any model's answers")
