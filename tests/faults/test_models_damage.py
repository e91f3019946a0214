"""A damaged model, campaign or checkpoint gives a message, or else all that it held."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import jalbounds as jb
from tests.networks.problem import certified

X = np.arange(4.0)[:, None]


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_no_flip_goes_unseen(path, load, step):
    """Flip one bit in each `step`th byte, and each bit of the zip directory's first entry and of its end."""
    whole, again = path.read_bytes(), path.with_name("again.npz")
    load(path).save(again)
    wanted, directory = members(again), whole.index(b"PK\x01\x02")
    flips = [(at, at % 8) for at in range(0, len(whole), step)]
    flips += [(at, bit) for at in [*range(directory, directory + 34), *range(-22, 0)] for bit in range(8)]
    refused = 0
    for at, bit in flips:
        damaged = bytearray(whole)
        damaged[at] ^= 1 << bit
        path.write_bytes(damaged)
        try:
            found = load(path)
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
        else:
            found.save(again)
            assert members(again) == wanted, (at, bit)
    assert refused > len(flips) / 3


def test_a_flipped_bit_in_a_model(tmp_path):
    jb.learn(X, [0.5, 1.5, 2.0, 3.5], "regression").save(path := tmp_path / "model.npz")
    assert_no_flip_goes_unseen(path, jb.load, 13)


def test_a_flipped_bit_in_a_campaign(tmp_path):
    jb.Campaign(np.arange(40.0)[:, None], goal=0.2).save(path := tmp_path / "campaign.npz")
    assert_no_flip_goes_unseen(path, jb.Campaign.load, 3)


def test_a_flipped_bit_that_shortens_an_array(tmp_path):
    """Stored without compression, as another program may have packed it again."""
    x = np.random.default_rng(0).normal(size=(3000, 3))
    jb.Campaign(x, goal=0.2).save(path := tmp_path / "campaign.npz")
    np.savez(path, **dict(np.load(path)))
    path.write_bytes(path.read_bytes().replace(b"(3000, 3)", b"(3000, 2)"))
    with pytest.raises(ValueError, match="damaged"):
        jb.Campaign.load(path)


@pytest.mark.parametrize("at", [6, 8, 10, 16])
def test_a_flipped_bit_in_a_checkpoint(at, tmp_path):
    """In a member's version, flags, method or checksum."""
    damaged = bytearray((Path(__file__).parents[1] / "networks/format-1/finished.npz").read_bytes())
    damaged[damaged.index(b"PK\x01\x02") + at] ^= 64 if at == 6 else 1
    (tmp_path / "run.npz").write_bytes(damaged)
    with pytest.raises(ValueError, match="damaged"):
        certified(checkpoint=tmp_path)
