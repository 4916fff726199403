import pytest

from rlkit.experiments import parcel


@pytest.fixture
def carried_out(monkeypatch):
    """The runs that are really carried out in this process."""
    runs, carry_out = [], parcel.carry_out
    monkeypatch.setattr(parcel, "carry_out", lambda run: runs.append(run) or carry_out(run))
    return runs


@pytest.fixture
def no_figure(monkeypatch):
    """Drawing takes longer than all the runs of a test."""
    monkeypatch.setattr("rlkit.experiments.report.save_comparison", lambda *_: None)
