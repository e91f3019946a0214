"""What a status says of a source."""

from typing import Any

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign.snapshot import Snapshot


def source_fields(now: Snapshot) -> dict[str, Any] | None:
    """For `Status.source`."""
    if now.population.source is None:
        return None
    summary, model = now.population.source.summary, now.model and now.model.model
    return {
        "rows": summary.rows,
        "shared": int(now.population.in_source.sum()),
        "distance": summary.distance.ratio,
        "columns": summary.distance.columns,
        "trust": model.trust if isinstance(model, LearnedModel) and len(now.training) else None,
    }


def on_source(fields: dict[str, Any]) -> str:
    columns = ", ".join(f"{name!r} ({size:.2g})" for name, size in fields["columns"].items())
    sentences = [
        f"The source's {fields['rows']:,} rows lie {fields['distance']:.1f} times as far from the table's "
        "rows as those lie from each other.",
        f"They differ most, in standard deviations, in {columns}."
        if columns
        else "No column differs clearly.",
    ]
    if fields["trust"] is not None:
        sentences.append(f"The new labels give the source's model a weight of {fields['trust']:.2f}.")
    if fields["shared"]:
        sentences.append(
            f"{fields['shared']:,} of the table's rows are in the source too, and stand for no new row."
        )
    return " ".join(sentences)
