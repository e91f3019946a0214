"""What a loop's history lets an audit claim."""

import numpy as np

from jalbounds.campaign.loop.models import Predictor
from jalbounds.campaign.loop.study import Study
from jalbounds.campaign.storage.record import StoredAudit
from jalbounds.certify import premises
from jalbounds.certify.premises import Premise
from jalbounds.data.labels.texts import column_numbers


def loss_range(study: Study, model: Predictor) -> tuple[float, float, list[Premise]]:
    """The largest loss, and how far a prediction outside the labels' range may carry an error past it."""
    if model.task == "classification":
        return 1.0, 0.0, []
    limit, assumed = study.record.max_loss, []
    if limit is None:
        limit = float(np.ptp(np.append(study.labels[study.for_training], model.predictions))) or 1.0
        assumed.append(premises.LIMIT_READ_OFF(limit))
    labels = study.labels[study.labelled]
    outside = np.abs(model.predictions - np.clip(model.predictions, labels.min(), labels.max()))
    errors = np.where(study.labelled, np.abs(model.predictions - study.labels), outside)
    row = int(errors.argmax())
    if errors[row] <= limit:
        return limit, float(outside.max()), assumed
    found = "has an error of {:g}" if study.labelled[row] else "is {:g} from any label seen"
    return float(errors[row]), 0.0, [premises.LIMIT_REFUTED(row, found.format(errors[row]), limit)]


def leaks(study: Study, model: Predictor) -> list[Premise]:
    """Whether somebody else's model may have learned the audit's labels."""
    if model.learned or model.digest in study.record.blind_models:
        return []
    in_table = (study.ledger.given[study.in_audit] != "").any()
    return [premises.LABELS_IN_TABLE if in_table else premises.LATE_PREDICTIONS]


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
    return [premises.FAIR_AUDIT_CORRECTIONS(len(helped), min(helped))] if helped else []


def of_training_labels(study: Study) -> list[Premise]:
    """What a bound from the training labels must take on trust."""
    suspect = study.ledger.suspect
    replaced = {row for row, _ in study.record.replaced if study.for_training[row]}
    assumed = [premises.REAL_LABEL(suspect, study.ledger.hint())] if suspect else []
    return assumed + [premises.FAIR_CORRECTIONS(len(replaced))] * bool(replaced)
