import pytest

from jalbounds.cli import main
from jalbounds.integrations.experiments import speed


def test_a_job_is_timed_and_checked_in_another_process(capsys, monkeypatch):
    monkeypatch.setattr(speed, "_MOST_TURNS", 1)
    command = ["speed", "kantorovich", "--scale", "0.001", "--check"]
    with pytest.raises(SystemExit, match="0"):
        main(command)
    printed = capsys.readouterr().out
    assert "(cpu)" in printed and "kantorovich, 400 × 100" in printed and "| agrees |" in printed
    monkeypatch.setattr(speed, "on_the_cpu", lambda *_: 0.0)
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "differ from the CPU's: kantorovich" in capsys.readouterr().err


def test_an_unknown_job_names_the_others(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["speed", "learn", "everything"])
    assert "predict" in capsys.readouterr().err
