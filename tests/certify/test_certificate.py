import dataclasses
import json

import pytest

import jalbounds as jb
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate

STATED = Certificate(jb.Terms(0.1, 0.0, 0.1, 0.1), (premises.AT_MOST(2.0),), {"sample": 0.05}, 2.0)


@pytest.mark.parametrize(
    ("more", "word"),
    [
        ([], "certified"),
        ([premises.SMOOTH("labels")], "conditional"),
        ([premises.SMOOTH("labels"), premises.UNCOUNTED], "indicative"),
    ],
)
def test_the_weakest_premise_gives_the_word_and_comes_first(more, word):
    bound = STATED.assuming(*more, *more).as_bound()
    assert bound.guarantee == word and bound.assumptions == (*map(str, more[::-1]), "no loss exceeds 2")


def test_a_bound_that_a_user_weakened_stays_weak():
    weakened = dataclasses.replace(STATED.as_bound(), guarantee="conditional", assumptions=("mine {0}",))
    vote = jb.majority_vote(weakened)
    assert (vote.guarantee, vote.assumptions[0]) == ("conditional", "mine {0}")


def test_an_audit_is_a_view_of_its_certificate_and_still_plain_data():
    result = jb.audit(jb.draw_audit(100, 20, used=range(10)), [0] * 19 + [1], check=2)
    certificate = result.certificate
    assert certificate.terms.total == pytest.approx(result.bound) and premises.COUNTED in certificate.premises
    assert sum(certificate.spent.values()) == pytest.approx(0.05 / 6)
    assert json.loads(json.dumps(dataclasses.asdict(result)))["bound"] == result.bound
    assert "certificate" not in result.to_dict()
