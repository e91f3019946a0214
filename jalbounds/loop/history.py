"""What a loop's history lets an audit claim."""

import numpy as np

from jalbounds.certify.premises import Premise, stated, unconfirmable, unproved
from jalbounds.loop.models import Predictor
from jalbounds.loop.study import Study
from jalbounds.store.record import StoredAudit
from jalbounds.tables.labels import column_numbers


def loss_range(study: Study, model: Predictor) -> tuple[float, float, list[Premise]]:
    """The largest loss, and how far a prediction outside the labels' range may carry an error past it."""
    if model.task == "classification":
        return 1.0, 0.0, []
    limit, premises = study.record.max_loss, []
    if limit is None:
        limit = float(np.ptp(np.append(study.labels[study.for_training], model.predictions))) or 1.0
        text = f"the largest possible error, {limit:g}, was read off the labels and predictions"
        premises.append(unconfirmable(f"{text}; state it with --max-loss"))
    labels = study.labels[study.labelled]
    outside = np.abs(model.predictions - np.clip(model.predictions, labels.min(), labels.max()))
    errors = np.where(study.labelled, np.abs(model.predictions - study.labels), outside)
    row = int(errors.argmax())
    if errors[row] <= limit:
        return limit, float(outside.max()), premises
    found = (
        f"has an error of {errors[row]:g}"
        if study.labelled[row]
        else f"is {errors[row]:g} from any label seen"
    )
    refuted = f"the prediction for row {row} {found}, which exceeds the limit of {limit:g}; raise --max-loss"
    return float(errors[row]), 0.0, [unproved(refuted)]


def leaks(study: Study, model: Predictor) -> list[Premise]:
    """Whether somebody else's model may have learned the audit's labels."""
    if model.is_own or model.digest in study.record.blind_models:
        return []
    if (study.ledger.given[study.in_audit] != "").any():
        return [
            unproved(
                "audit rows have labels in the table's target column, so they may have been used in "
                "training; draw new ones with --fresh"
            )
        ]
    return [
        stated("these predictions, first shown after the audit had labels, were made without those labels")
    ]


def witness(study: Study, audit: StoredAudit) -> None:
    """The table's own cells can be edited without a trace, so note what they held at the first check."""
    given = study.ledger.given
    for row in audit.asked + audit.used:
        if given[row]:
            study.record.witnessed.setdefault(row, str(given[row]))


def worst_losses(study: Study, model: Predictor, rows: list[int], since: int = 0) -> np.ndarray:
    """Each row's largest loss under any label that it has had, apart from the first `since` replaced ones.

    People look again only where the model disagrees, so corrections favour it.
    """
    record, place = study.record, {row: count for count, row in enumerate(rows)}
    history = [
        (row, text)
        for row, text in [*record.replaced[since:], *record.witnessed.items()]
        if row in place and study.labelled[row] and not study.ledger.holds(row, text, study.task)
    ]
    changed, earlier = [row for row, _ in history], np.array([text for _, text in history], dtype=object)
    if model.task == "regression":
        earlier = column_numbers(earlier, model.task, None, str)
    losses = model.losses(rows, study.labels[rows])
    np.fmax.at(losses, [place[row] for row in changed], model.losses(changed, earlier))
    return losses


def corrections(study: Study, model: Predictor, audit: StoredAudit) -> list[Premise]:
    """Whether audit labels were corrected in the model's favour."""
    rows = audit.asked
    gains = worst_losses(study, model, rows, audit.corrections) - model.losses(rows, study.labels[rows])
    helped = np.array(rows)[gains > 0].tolist()
    if not helped:
        return []
    return [
        unconfirmable(
            f"{len(helped)} label(s) that were replaced in the model's favour, such as row {min(helped)}'s, "
            "were corrected without regard to its answers; an audit drawn with --fresh needs no such trust"
        )
    ]


def of_training_labels(study: Study) -> list[Premise]:
    """What a bound from the training labels must take on trust."""
    assumed = []
    if suspect := study.ledger.suspect:
        assumed.append(unconfirmable(f"{suspect} is a real label{study.ledger.hint()}"))
    if replaced := {row for row, _ in study.record.replaced if study.for_training[row]}:
        text = f"{len(replaced)} replaced label(s) were corrected without regard to any model's answers"
        assumed.append(unconfirmable(text))
    return assumed
