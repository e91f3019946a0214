"""Bring the JSON of earlier formats to the present one, once, as a file is opened.

What needs the table or a side file too is done by `table.migration`. No other code knows of these formats.
"""

import dataclasses
import hashlib
import json
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from jalbounds.campaign import costs
from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.state import FOR_OTHER_CLASSES, AuditState, CampaignState, ModelEstimate, PastAudit
from jalbounds.campaign.storage.record import Label
from jalbounds.campaign.storage.schema import from_stored, to_stored
from jalbounds.certify.draws import Chance, Position
from jalbounds.certify.metrics import Goal
from jalbounds.core.checks import require
from jalbounds.data.files.table import name_key
from jalbounds.data.labels.rules import rule_for

Fields = dict[str, Any]


class OldAudit(msgspec.Struct, forbid_unknown_fields=True):
    """Rows that records 1 to 3 drew for `jalbounds audit`, and checked one model after another on."""

    kind: Literal["set-aside", "uniform"]
    rows: list[Position]
    probability: Chance
    used: list[Position]
    """The rows that a `uniform` draw left out."""
    sizes: list[Annotated[int, msgspec.Meta(gt=0)]]
    """How many of `rows` had been asked for after each sheet."""
    corrections: Position = 0
    checks: Position = 0
    """How many checks had been made when the rows were drawn."""

    def __post_init__(self) -> None:
        listed, steps = self.rows + self.used, [*self.sizes, len(self.rows)]
        require(len(set(listed)) == len(listed), "`rows` and `used` name a row twice")
        require(steps == sorted(steps), "`sizes` must grow, and stay within `rows`")

    @property
    def asked(self) -> list[int]:
        return self.rows[: self.sizes[-1]] if self.sizes else []


class OldChecks(msgspec.Struct):
    """The part of records 1 to 3 that a campaign's state has taken the place of."""

    rows: Position
    max_loss: float | None
    audits: list[OldAudit]
    checks: list[str]
    """A digest for each. The t-th spent δ/(t·(t + 1)), times its entry in `discounts`."""
    blind_models: list[str]
    labels: dict[int, Label]
    discounts: list[Chance] | None = None
    witnessed: dict[int, Label] = {}
    """Labels in the table's own column, as a check first saw them."""

    def __post_init__(self) -> None:
        named = [*self.witnessed, *(row for audit in self.audits for row in audit.rows + audit.used)]
        require(
            all(0 <= row < self.rows for row in named), "`audits` or `witnessed` name a row beyond `rows`"
        )
        require(self.discounts is None or len(self.discounts) == len(self.checks), "`discounts` is cut short")


def migrate_record(fields: Fields, version: int, text: bytes) -> tuple[Fields, OldChecks]:
    """Record 4 from one of formats 1 to 3, whose file held `text`; and what `table.migration` needs."""
    old = msgspec.convert(fields, OldChecks, str_keys=True)
    asked = [row for batch in fields["batches"] for row in batch["rows"]]
    asked += [row for audit in old.audits for row in audit.asked]
    if version < 2:
        # The same name at every reading, since a sheet may carry it before the record is saved.
        fields |= {
            "loop": hashlib.sha256(text).hexdigest()[:8],
            "hidden": [],
            "sketches": {},
            "missing": None,
        }
        fields |= {
            "metric": "euclidean",
            "inherited": {"sheet_rows": asked, "tidied": list(old.labels)},
        }
    if version < 3:
        added = "worksheet", "encoder", "embeddings", "predictions", "measure", "positive", "campaign"
        fields |= dict.fromkeys(added)
    for key in ("audits", "checks", "discounts", "blind_models", "witnessed"):
        fields.pop(key, None)
    inherited = fields.pop("inherited")
    if fields["campaign"]:
        state = to_stored(migrate_state(fields["campaign"]))
    else:
        rows = old.audits[-1].rows if old.audits and old.audits[-1].kind == "set-aside" else []
        state = to_stored(CampaignState(by_hand=True, reserve=AuditSample(rows, len(rows))))
    fields |= {
        "task": fields["task"] or ("regression" if old.max_loss else None),
        "distance": fields["metric"],
        "metric": fields.pop("measure"),
        "campaign": state | {"asked": list(dict.fromkeys(asked + state["asked"]))},
        "earlier_checks": len(old.checks),
        "unsigned": inherited["sheet_rows"] if inherited else [],
        "by_value": inherited["tidied"] if inherited else [],
        # Format 1 let the table's other columns settle `1,234`.
        "thousands": True if inherited else None,
    }
    # A column's key could still show a workbook's escape.
    fields |= {
        key: {name_key(name): one for name, one in fields[key].items()}
        for key in ("fingerprints", "sketches")
    }
    return fields | dict.fromkeys(("groups", "classes", "unseen")), old


def migrate_archive(fields: Fields) -> None:
    """Campaign file 2 from 1, in place."""
    old, fitted_to = json.loads(fields.pop("course")), fields.pop("fitted_to")
    trial, appraisal, rule = old["trial"], old["appraisal"], rule_for(old["goal"]["task"])
    # Classes were compared as they were spelled.
    labels = rule.respelled(np.array(json.loads(fields["labels"]), object), np.zeros(0))
    old["first"] = dict(zip(old["first"], rule.keys(old["first"].values()), strict=True))
    for goal in [old["goal"], *([trial["goal"]] if trial else [])]:
        (goal["positive"],) = rule.keys([goal["positive"]])
    if appraisal:
        appraisal["classes"] = sorted(set(rule.keys(appraisal["classes"])))
    if trial:
        trial["predictions"] = rule.keys(trial["predictions"])
    state = migrate_state(old)
    if state.estimate and not state.audit:
        # The file was saved right after training, so its model is that of its labels.
        rows = np.setdiff1d(np.flatnonzero(np.not_equal(labels, np.array(None))), state.held).astype(int)
        estimate = dataclasses.replace(state.estimate, basis=state.basis(rows, labels))
        state = dataclasses.replace(state, estimate=estimate)
    # An estimator's quantities are recognised by its answers in the audit, and its classes by their digest.
    said = [state.audited, trial["predictions"]] if trial and not state.goal.metric.is_binary else [[], []]
    fitted = None if fitted_to == "null" else fitted_to
    model = {"learned": fields["model"], "fitted_to": fitted, "predicted": json.dumps(said)}
    model["identity"] = appraisal and appraisal["model"]
    fields |= {"state": json.dumps(to_stored(state)), "model": model if fields["model"] or fitted else None}
    fields |= {"labels": json.dumps(labels.tolist()), "has_estimator": bool(fitted_to)}
    fields |= dict.fromkeys(("groups", "dates", "certified"))


def migrate_state(old: Fields) -> CampaignState:
    """From the JSON of a campaign in record 3 or campaign file 1. Its budget and bets stay the same."""
    rows, given, estimate, audit, budget = old["reserve"], old["given"], None, None, old["purse"]
    drawn: Any = "after picks" if old["after_picks"] else "first"
    reserve = AuditSample(rows, len(rows), given, len(given) / max(len(rows), 1), drawn)
    if appraisal := old["appraisal"]:
        renamed = {"needed" if key == "asked" else key: value for key, value in appraisal.items()}
        estimate = from_stored(ModelEstimate, renamed)
    if trial := old["trial"]:
        goal, sample = from_stored(Goal, trial["goal"]), reserve.after(old["released"])
        require(estimate is not None, "`trial` has no `appraisal`")
        assert estimate
        bets = trial["stake"], goal.limit(estimate.scale), trial["expected"], trial["trust"]
        given = trial["trusts_given"], costs.has_enough_unlabelled(reserve, goal, estimate, old["delta"])
        predictions = trial["predictions"]
        audit = AuditState(goal, estimate, sample, *bets, *given, None, len(predictions), predictions)
        budget = max(budget - FOR_OTHER_CLASSES * audit.share * goal.metric.is_by_class, 0.0)
    return CampaignState(
        goal=from_stored(Goal, old["goal"]),
        delta=old["delta"],
        seed=old["seed"],
        reserve=reserve,
        released=old["released"],
        asked=old["asked"],
        first_answers=old["first"],
        budget=budget,
        audits=int(bool(trial or old["released"])),
        estimate=estimate,
        audit=audit,
        past=from_stored(list[PastAudit], old["past"], "past"),
    )
