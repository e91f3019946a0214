"""`Campaign(box)`, and a tolerance for a table."""

import copy

import numpy as np
import pytest
from scipy.stats import qmc

import jalbounds as jb

BOX, TEST = jb.Box(np.zeros(3), np.ones(3)), np.random.default_rng(0).random((2000, 3))
START = qmc.Sobol(3, seed=0).random(32)


def f(x):
    return np.sin(3 * x[:, 0] * x[:, 1]) + np.exp(x[:, 2])


def finished(campaign, simulate=f):
    for _ in range(20):
        if not len(points := campaign.ask(15)):
            break
        campaign.tell(points, simulate(points))
    return campaign.status()


def misses(model, tolerance):
    return np.mean(np.abs(model.named(TEST) - f(TEST)) > tolerance)


@pytest.fixture(scope="module")
def ready():
    campaign = jb.Campaign(BOX, goal=0.2, tolerance=0.05, seed=0)
    campaign.tell(START, f(START))
    campaign.status()
    return campaign


@pytest.fixture
def auditing(ready):
    """A campaign, and 30 points of its audit, which are more than it needs."""
    campaign = copy.copy(ready)
    return campaign, campaign.ask(30)


def test_a_campaign_from_nothing_survives_restarts_and_any_order(tmp_path):
    def each(points):
        """The last digit of `f` can differ between a batch and a single point."""
        return np.array([f(point[None])[0] for point in points])

    campaign, path = jb.Campaign(BOX, goal=0.1, tolerance=0.02), tmp_path / "campaign.npz"
    while len(points := campaign.ask(15)):
        campaign.tell(points[:0:-1], each(points[:0:-1]))
        campaign.save(path)
        campaign = jb.Campaign.load(path)
        np.testing.assert_array_equal(campaign.open, points[:1])
        campaign.tell(points[0], f(points[:1])[0])
    status = campaign.status()
    assert (
        status.stop and status.bound == 0.1 and status.guarantee == "certified" and "0.02" in status.subject
    )
    assert misses(campaign.model, 0.02) < 0.1 and status.counts["rows"] <= 120
    np.testing.assert_array_equal(campaign.labels, each(campaign.points))


def test_an_audits_point_cannot_be_skipped_or_moved_but_may_be_rounded(auditing):
    campaign, points = auditing
    campaign.tell(points[1:], f(points[1:]))
    campaign.tell(points[:1] + 1e-4, f(points[:1] + 1e-4))
    assert not campaign.status().stop and "waits for 1 runs" in campaign.status().advice
    np.testing.assert_array_equal(campaign.ask(5)[0], points[0])
    campaign.tell(points[:1].round(3), f(points[:1]))
    assert campaign.status().stop


@pytest.mark.parametrize("way", ["failed", "failed and run again", "corrected", "told twice"])
def test_a_failed_or_wrong_run_stays_a_miss(auditing, way):
    campaign, points = auditing
    campaign.tell(points[:3], np.full(3, np.nan) if "failed" in way else f(points[:3]) + 1)
    if way != "failed":
        campaign.tell(points[:3], f(points[:3]), replace=way == "corrected")
    campaign.tell(points[3:], f(points[3:]))
    status = campaign.status()
    assert not status.stop and status.estimate == pytest.approx(0.1)
    assert not np.isin(campaign.ask(10), points).any()


def test_the_same_runs_told_again_change_nothing(auditing):
    campaign, points = auditing
    campaign.tell(points, f(points))
    before = campaign.status()
    campaign.tell(np.vstack([START, points]), f(np.vstack([START, points])))
    assert before.stop and campaign.status() == before


def test_without_repeat_all_points_are_new(ready):
    for campaign in copy.copy(ready), jb.Campaign(BOX, goal=0.1, tolerance=0.1):
        first, second = campaign.ask(4), campaign.ask(3, repeat=False)
        np.testing.assert_array_equal(campaign.ask(7), np.vstack([first, second]))
        assert len(np.unique(campaign.open, axis=0)) == 7


def test_a_smaller_tolerance_is_not_certified_by_the_audit_of_a_larger(auditing):
    campaign, points = auditing
    campaign.tell(points, f(points))
    model = campaign.model
    campaign.tolerance = 1e-7
    assert not campaign.status().stop and len(campaign.ask(5)) == 5
    campaign.tolerance = 0.05
    assert campaign.status().stop and campaign.model is model


def test_the_same_seed_does_not_audit_on_runs_that_were_learned(auditing):
    points, again = auditing[1], jb.Campaign(BOX, goal=0.2, tolerance=0.05, seed=0)
    again.tell(np.vstack([START, points]), f(np.vstack([START, points])))
    new = again.ask(30)
    assert "audit waits" in again.status().advice and not np.isin(new, points).any()


def test_with_no_tolerance_the_largest_error_of_the_audit_is_certified():
    campaign = jb.Campaign(BOX, goal=0.2)
    campaign.tell(START, f(START))
    assert campaign.status().tolerance is None
    status = finished(campaign)
    errors = np.abs(campaign.model.predict(campaign.points) - campaign.labels)[32:]
    # By order statistics alone, 14 runs would be the fewest.
    assert status.stop and errors[:14].max() <= status.tolerance <= 1.01 * errors.max()
    assert misses(campaign.model, status.tolerance) < 0.2 and f"{status.tolerance:g}" in status.subject


def test_a_vector_is_missed_if_any_output_is(tmp_path):
    def outputs(x):
        return np.column_stack([f(x), x[:, 0], x[:, 1] ** 2])

    campaign = jb.Campaign(BOX, goal=0.2, tolerance=0.05)
    campaign.tell(START, [np.nan, *outputs(START[1:])])
    campaign.status()
    campaign.save(tmp_path / "campaign.npz")
    other = jb.Campaign.load(tmp_path / "campaign.npz")
    assert finished(campaign, outputs).stop and np.isnan(campaign.labels[0]).all()
    other.tell(points := other.ask(20), outputs(points) + np.array([0, 0, 0.1]))
    assert other.status().estimate == 1


@pytest.mark.parametrize("cause", ["noise", "fail"])
def test_a_goal_that_no_surrogate_can_meet_is_explained(cause):
    x, campaign = np.vstack([START] * 2), jb.Campaign(BOX, goal=0.1, tolerance=0.05)
    noise = 0.2 * np.random.default_rng(0).normal(size=64)
    campaign.tell(x, f(x) + noise if cause == "noise" else np.where(x[:, 0] > 0.6, np.nan, f(x)))
    assert campaign.status().out_of_reach and cause in campaign.status().advice


def test_a_constant_simulator_is_certified():
    assert finished(jb.Campaign(BOX, goal=0.2, tolerance=1e-6), lambda x: np.full(len(x), 5.0)).stop


@pytest.mark.parametrize(
    ("values", "gradients", "cause"),
    [
        (np.ones(3), None, "one label for each of the 2 rows"),
        (np.ones((2, 2)), None, r"the shape \(\) so far"),
        (np.array([1j, 2]), None, "is complex"),
        (["a", "b"], None, "must hold numbers"),
        (np.ones(2), np.ones((2, 2)), "gradients must have the shape"),
    ],
)
def test_bad_values_are_refused_and_the_points_stay_open(auditing, values, gradients, cause):
    campaign, points = auditing
    with pytest.raises(ValueError, match=cause):
        campaign.tell(points[:2], values, gradients)
    np.testing.assert_array_equal(campaign.open, points)


def test_a_table_of_quantities_takes_a_tolerance_and_needs_no_largest_loss(tmp_path):
    x = np.random.default_rng(1).random((500, 3))
    campaign = jb.Campaign(x, goal=0.15, tolerance=0.02)
    assert finished(campaign, lambda rows: f(x[rows])).stop and misses(campaign.model, 0.02) < 0.15
    campaign.save(tmp_path / "campaign.npz")
    status = jb.Campaign.load(tmp_path / "campaign.npz").status()
    assert status.stop and status.tolerance == 0.02 and "share of errors above 0.02" in status.subject


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (BOX, {"goal": 5, "tolerance": 1}, "no rate below 1"),
        (BOX, {"goal": 0.1, "tolerance": -1}, "tolerance must be a positive number"),
        (BOX, {"groups": False}, "groups does not go with a box"),
        (TEST, {"metric": "misses", "goal": 0.1}, "need a tolerance"),
        (TEST, {"tolerance": 1, "task": "classification"}, "for quantities"),
    ],
)
def test_options_that_do_not_go_together_are_named(X, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.Campaign(X, **options)


def test_old_runs_that_are_told_again_answer_no_audit_point(auditing):
    campaign, points = auditing
    near = points.round(3)
    campaign.tell(np.vstack([near, points]), np.append(f(near), f(points) + 1))
    assert campaign.status().estimate == 1

    x = np.column_stack([np.arange(1.0, 41), np.zeros((40, 2))])
    campaign = jb.Campaign(jb.Box([1, 0, 0], [40, 0, 0], whole=True), goal=0.2, tolerance=1)
    for _ in range(3):
        campaign.tell(x, x[:, 0])
        campaign.ask(10)
    assert len(campaign.open) > 5 and campaign.status().counts["audit"] == 0


def test_failures_that_come_last_do_not_move_to_the_end_of_the_audit(tmp_path):
    x = np.column_stack([np.tile(np.arange(1.0, 8), 3), np.zeros((21, 2))])
    campaign, rng = (
        jb.Campaign(jb.Box([1, 0, 0], [7, 0, 0], whole=True), goal=0.1, tolerance=1),
        np.random.default_rng(0),
    )
    campaign.tell(x, x[:, 0])
    for _ in range(12):
        points = campaign.ask(300, repeat=False)
        campaign.save(tmp_path / "campaign.npz")
        campaign, fails = jb.Campaign.load(tmp_path / "campaign.npz"), rng.random(len(points)) < 0.4
        campaign.tell(points[~fails], points[~fails, 0])
        campaign.tell(points[fails], np.nan)
        assert 0 < len(points) == len(np.unique(points, axis=0)) and not campaign.status().stop


def test_rounding_is_a_premise_and_too_much_of_it_is_explained(auditing):
    campaign, points = auditing
    with pytest.warns(UserWarning, match="too few digits"):
        campaign.tell(points.round(1), f(points.round(1)))
    assert len(campaign.open) > 25
    campaign.tell(points.round(4).astype("float32"), f(points))
    assert campaign.status().stop and any("rounded" in line for line in campaign.status().assumptions)


def test_gradients_that_come_later_keep_the_certificate(auditing):
    campaign, points = auditing
    campaign.tell(points, f(points))
    campaign.tell(points, f(points).round(6), np.ones((30, 3)))
    assert campaign.status().stop and len(campaign.points) == 62


def test_runs_near_each_other_are_all_kept():
    campaign = jb.Campaign(jb.Box(0, 10))
    for points, values in ([0.55], [np.nan]), ([0.5], [3]), ([0.51], [3]), ([5], [np.nan]), ([5, 5], [1, 2]):
        campaign.tell(np.array(points)[:, None], values)
    np.testing.assert_array_equal(campaign.labels, [np.nan, 3, 3, 1, 2])
