import pytest

from rlkit.experiments import packed_run


@pytest.fixture
def carried_out(monkeypatch):
    """The runs that are really carried out in this process."""
    runs, carry_out = [], packed_run.carry_out
    monkeypatch.setattr(packed_run, "carry_out", lambda run: runs.append(run) or carry_out(run))
    return runs


@pytest.fixture
def no_figure(monkeypatch):
    """Drawing takes longer than all the runs of a test."""
    monkeypatch.setattr("rlkit.experiments.report.save_comparison", lambda *_: None)
