"""All of a long text counts, and a saved model finds its encoder and runs no code."""

import shutil

import numpy as np
import pytest

import jalbounds as jb
from tests.cli.desk import run, write_rows
from tests.cli.reviews import FILLERS, reviews
from tests.faults.encoder import install, write_encoder

TEXTS, TOPICS = reviews(40)


def letters(count, seed, words=1400):
    """Over 6,000 letters of filler, and then the sentence that decides."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(["granted", "denied"], count)
    endings = {"granted": "we gladly approve this claim " * 4, "denied": "sadly they must reject that " * 4}
    return [" ".join([*rng.choice(FILLERS, words), endings[one]]) for one in truth], truth


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    install(monkeypatch)
    return write_encoder(tmp_path / "encoder")


@pytest.mark.parametrize("by_encoder", [False, True])
def test_the_end_of_a_long_text_counts(by_encoder, encoder):
    (texts, truth), (new, wanted) = letters(80, 0), letters(40, 1)
    assert min(map(len, texts)) > 6000
    model = jb.learn(texts, truth, encoder=encoder if by_encoder else None)
    assert np.mean(model.predict(new) != wanted) < 0.1


@pytest.mark.parametrize("by_encoder", [False, True])
def test_a_text_past_the_limit_is_pointed_out(by_encoder, encoder):
    texts, said = [*TEXTS[:-1], "parcel " * 15_000], r"1 text.* 100,000 letters.* row 39"
    with pytest.warns(UserWarning, match=said):
        model = jb.learn(texts, TOPICS, encoder=encoder if by_encoder else None)
    with pytest.warns(UserWarning, match=said):
        model.predict(texts)


def test_the_commands_point_it_out_though_the_texts_are_encoded_already(tmp_path):
    write_rows(tmp_path / "t.csv", [{"text": text, "y": ""} for text in [*TEXTS, "parcel " * 15_000]])
    for _ in range(2):
        result = run("query", tmp_path / "t.csv", "--target", "y", "--sheet", tmp_path / "sheet.csv")
        assert result.status == 0 and "100,000 letters" in result.err


def test_an_encoder_that_has_moved_is_found(encoder, tmp_path):
    jb.learn(TEXTS, TOPICS, encoder=encoder).save(path := tmp_path / "model.npz")
    wanted = jb.load(path).predict_proba(TEXTS)
    shutil.move(encoder, tmp_path / "moved")
    np.testing.assert_array_equal(jb.load(path, encoder=tmp_path / "moved").predict_proba(TEXTS), wanted)
    with pytest.raises(ValueError, match="not the one"):
        jb.load(path, encoder=write_encoder(tmp_path / "other", seed=1))
    with pytest.raises(ValueError, match=r"cannot load the encoder.*encoder="):
        jb.load(path).predict(TEXTS)
    jb.learn(TEXTS, TOPICS).save(path)
    with pytest.raises(ValueError, match="has no sentence encoder"):
        jb.load(path, encoder=tmp_path / "moved")


def test_an_encoder_in_bfloat16_is_the_same_encoder(encoder, tmp_path):
    half = write_encoder(tmp_path / "half", bfloat16=True)
    wanted = jb.learn(TEXTS, TOPICS, encoder=half).predict_proba(TEXTS)
    jb.learn(TEXTS, TOPICS, encoder=encoder).save(path := tmp_path / "model.npz")
    np.testing.assert_allclose(jb.load(path, encoder=half).predict_proba(TEXTS), wanted, atol=0.03)


def test_a_folder_that_only_the_file_names_runs_no_code(encoder, tmp_path):
    jb.learn(TEXTS, TOPICS, encoder=encoder).save(path := tmp_path / "model.npz")
    folder, ran = tmp_path / "foreign", tmp_path / "ran"
    write_encoder(folder, module="own.Pooling")
    (folder / "own.py").write_text(f"open({str(ran)!r}, 'w').close()")
    arrays = dict(np.load(path))
    header = arrays["header"].tobytes().replace(encoder.encode(), str(folder).encode())
    np.savez(path, **arrays | {"header": np.frombuffer(header, np.uint8)})
    with pytest.raises(ValueError, match=r"own\.Pooling.*encoder="):
        jb.load(path).predict(TEXTS)
    assert not ran.exists()
    assert len(jb.load(path, encoder=folder).predict(TEXTS)) == len(TEXTS) and ran.exists()
