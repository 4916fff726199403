"""Saving, loading and resuming. RLKIT_FULL=1 runs every case of the sampled tests."""

import copy
import hashlib
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import time
import tracemalloc
from collections import deque
from contextlib import contextmanager
from typing import Literal

import gymnasium
import numpy as np
import psutil
import pytest
import safetensors.numpy
import torch

import rlkit
from rlkit import parts
from rlkit.checkpoint.archive import Archive, write_archive
from rlkit.core import files
from tests.agent.toys import CHAIN_Q, Chain, same_weights, small_spec, table_spec

FULL = bool(os.environ.get("RLKIT_FULL"))
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")


def trained(env="CartPole-v1", spec=None, steps=40, **options):
    return rlkit.Agent(env, spec or small_spec(), seed=0, backend="eager", **options).learn(steps)


def load(path, env=None, **options):
    return rlkit.Agent.load(path, env, backend="eager", **options)


@pytest.fixture
def saved(tmp_path):
    trained().save(tmp_path / "agent.rlkit")
    return tmp_path / "agent.rlkit"


def rewritten(path, **changes):
    """A whole, well-formed file that says something else."""
    write_archive(path, {**Archive(path).tree, **changes})
    return path


def test_a_checkpoint_is_a_safetensors_file_that_ends_with_its_digest(saved):
    digest = safetensors.numpy.load_file(saved)["sha256"].tobytes()
    assert digest == hashlib.sha256(saved.read_bytes()[:-32]).digest()


def test_loading_to_predict_makes_no_env_and_saving_again_keeps_the_replay(saved, monkeypatch):
    original = saved.read_bytes()
    monkeypatch.setattr("rlkit.agent.training.open_envs", None)
    agent = load(saved)
    saved.unlink()
    assert agent.predict(np.zeros(4))[0] in (0, 1)
    agent.save(saved)
    assert saved.read_bytes() == original


def test_a_weights_only_file_predicts_the_same_and_refills_its_replay_before_learning(tmp_path):
    agent = trained(spec=small_spec(network={"standardize_steps": 0}))
    agent.save(tmp_path / "whole")
    agent.save(tmp_path / "weights", weights_only=True)
    assert (tmp_path / "weights").stat().st_size < (tmp_path / "whole").stat().st_size / 2
    loaded = load(tmp_path / "weights")
    assert same_weights(agent, loaded.learn(10))
    assert not same_weights(agent, loaded.learn(2))


def test_another_number_of_envs_keeps_the_weights_and_says_what_starts_afresh(saved, caplog):
    agent = load(saved, gymnasium.make_vec("CartPole-v1", 2, "sync"))
    assert same_weights(agent, load(saved))
    assert "new replay" in caplog.text
    assert agent.learn(20).num_timesteps == 60


def test_an_agent_saved_without_masks_obeys_those_of_a_new_env_in_its_targets(tmp_path):
    class OnlyForward(Chain):
        def action_masks(self):
            return [False, True]

    trained(Chain(), table_spec(network={"initial": 100}), steps=0).save(
        tmp_path / "agent", weights_only=True
    )
    agent = load(tmp_path / "agent", OnlyForward()).learn(200)
    np.testing.assert_allclose(agent.q_values(np.arange(3))[:, 1], CHAIN_Q[:, 1], atol=1e-3)


def test_an_own_encoder_is_asked_for_and_then_resumes_exactly(tmp_path):
    agent = trained(encoder=torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Dropout()))
    agent.save(tmp_path / "agent")
    with pytest.raises(parts.CheckpointError, match="encoder="):
        load(tmp_path / "agent")
    with pytest.raises(parts.CheckpointError, match="shape"):
        load(tmp_path / "agent", encoder=torch.nn.Sequential(torch.nn.Linear(4, 7)))
    loaded = load(tmp_path / "agent", encoder=torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Dropout()))
    assert same_weights(agent.learn(20), loaded.learn(20))


def test_awkward_state_comes_back_as_it_went(tmp_path):
    class Hoarder:
        state = None

        def backup(self, step):
            return parts.Vanilla().backup(step)

        def state_dict(self):
            return self.state or {}

        def load_state_dict(self, state):
            self.state = state

    class HoarderSpec(parts.TargetSpec):
        kind: Literal["hoarder"] = "hoarder"

        def build(self, context):
            return Hoarder()

    state = {
        "by number": {1: torch.ones(2), 0: (1.5, None, "text")},
        "$array": np.arange(6).reshape(2, 3).T,
        "generator": np.random.default_rng(0).bit_generator.state,
        "edges": [float("inf"), np.zeros((0, 3)), np.array(True)],
        "exact": [np.float32(0.1), np.float64(2), np.int8(3), deque([1, (2,)], 5)],
    }
    agent = trained(spec=small_spec(target=HoarderSpec()))
    agent.training.trainer.context.ledger.parts["training.target"].state = state
    agent.save(tmp_path / "agent")
    back = (
        load(tmp_path / "agent", "CartPole-v1").training.trainer.context.ledger.parts["training.target"].state
    )
    assert repr(back) == repr(state)


def test_a_module_that_a_file_names_is_never_imported(saved, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    agent = load(rewritten(saved, env={"id": "planted:CartPole-v1"}))
    for use in (lambda: agent.learn(1), lambda: rlkit.evaluate(agent)):
        with pytest.raises(parts.EnvError, match="would import a module"):
            use()
    with pytest.raises(parts.CheckpointError, match="plugin 'planted', which is not installed"):
        load(rewritten(saved, spec={"target": "planted.rule"}))
    assert "planted" not in sys.modules


def test_a_newer_format_a_wrong_env_and_a_wrong_file_each_get_their_own_message(saved, monkeypatch):
    with pytest.raises(parts.EnvError, match="does not fit the agent"):
        load(saved, "Acrobot-v1")
    with pytest.raises(parts.CheckpointError, match=r"cannot read .*missing"):
        load(saved.with_name("missing"))
    with pytest.raises(parts.CheckpointError, match="not an rlkit checkpoint"):
        load(__file__)
    with monkeypatch.context() as patch:
        patch.setattr("rlkit.checkpoint.archive.FORMAT", 3)
        rewritten(saved)
    with pytest.raises(parts.CheckpointError, match=r"format 3.*Upgrade rlkit$"):
        load(saved)


def test_damage_anywhere_is_detected_and_names_the_file(saved):
    whole, rng = saved.read_bytes(), random.Random(0)
    for _ in range(1000):
        at = rng.choice([rng.randrange(len(whole)), rng.randrange(16), len(whole) - 1 - rng.randrange(40)])
        flipped = bytes([whole[at] ^ 1 << rng.randrange(8)])
        tails = [b"", flipped + whole[at + 1 :], whole[at + 1 :], b" " + whole[at:], whole[at:] + b"\0"]
        saved.write_bytes(whole[:at] + rng.choice(tails))
        with pytest.raises(parts.CheckpointError, match=r"agent\.rlkit.*damaged"):
            load(saved)


@pytest.fixture
def as_on_windows(monkeypatch):
    """A file that this process has open cannot be replaced."""

    def replace(draft, target, replace=os.replace):
        if str(target) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(13, "Access is denied")
        replace(draft, target)

    if not files.OPEN_FILES_ARE_LOCKED:
        monkeypatch.setattr(files, "OPEN_FILES_ARE_LOCKED", True)
        monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0.5)


def test_on_windows_a_loaded_agent_keeps_its_replay_whatever_becomes_of_its_file(saved, as_on_windows):
    agents = [load(saved)]
    agents[0].save(saved)
    agents += [load(saved), copy.deepcopy(agents[0]), pickle.loads(pickle.dumps(agents[0]))]
    trained(steps=5).save(saved)
    saved.unlink()
    unbroken = trained(steps=60)
    assert all(same_weights(agent.learn(20), unbroken) for agent in agents)


def test_on_windows_a_save_waits_for_a_reader_and_names_one_that_stays(saved, as_on_windows, monkeypatch):
    agent = trained(steps=45)
    with saved.open("rb") as reader:
        with pytest.raises(parts.CheckpointError, match="another program has it open"):
            agent.save(saved)
        assert list(saved.parent.iterdir()) == [saved]
        monkeypatch.setattr(time, "sleep", lambda _: reader.close())
        agent.save(saved)
    assert load(saved).num_timesteps == 45


@forks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_processes_that_share_a_loaded_file_each_read_their_own_part(tmp_path):
    write_archive(tmp_path / "file", [np.zeros(8), np.ones(8)])
    arrays, child = Archive(tmp_path / "file").tree, os.fork()
    is_right = False
    try:
        is_right = all((arrays[bool(child)].read() == bool(child)).all() for _ in range(20_000))
    finally:
        if not child:
            os._exit(not is_right)
    assert (is_right, os.waitpid(child, 0)[1]) == (True, 0)


@pytest.mark.skipif(files.OPEN_FILES_ARE_LOCKED, reason="on Windows, the agent has a copy")
def test_a_file_overwritten_in_place_after_loading_is_not_misread(saved):
    agent = load(saved)
    saved.write_bytes(bytes(saved.stat().st_size + 1))
    with pytest.raises(parts.CheckpointError, match="changed while it was open"):
        agent.learn(1)


@contextmanager
def disk_with_room_for(size):
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of a file")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_the_previous_checkpoint_and_no_litter(saved):
    agent = trained(steps=45)
    with pytest.raises(parts.CheckpointError, match="cannot write"), disk_with_room_for(2000):
        agent.save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert load(saved).num_timesteps == 40


@forks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_during_a_save_leaves_the_previous_checkpoint(tmp_path):
    agent, path, rng = (
        trained(Chain(gymnasium.spaces.Discrete(100_000)), table_spec()),
        tmp_path / "a",
        random.Random(0),
    )
    agent.save(path)
    caught_writing = 0
    for _ in range(200 if FULL else 20):
        if not (child := os.fork()):
            try:
                while True:
                    agent.save(path)
            finally:
                os._exit(1)
        time.sleep(rng.uniform(0.02, 0.06))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        caught_writing += len(list(tmp_path.iterdir())) > 1
        assert same_weights(load(path), agent)
    agent.save(path)
    assert caught_writing
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("locking", {True, files.OPEN_FILES_ARE_LOCKED})
def test_a_replay_is_saved_and_loaded_without_a_second_copy(tmp_path, monkeypatch, locking):
    monkeypatch.setattr(files, "OPEN_FILES_ARE_LOCKED", locking)
    source, destination = torch.ones(16 * 2**20), torch.zeros(16 * 2**20)
    tracemalloc.start()
    write_archive(tmp_path / "big", {"replay": source})
    Archive(tmp_path / "big").tree["replay"].read_into(destination)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert torch.equal(source, destination)
    assert peak < source.nbytes / 10


RESUME = """
import json, sys, torch, rlkit
torch.set_num_threads(1)
for path, backend, steps in json.loads(sys.argv[1]):
    rlkit.Agent.load(path, backend=backend).learn(steps).save(path)
"""


def resume_cases():
    """Every preset on every env that it can take, with one env and several."""
    for preset in rlkit.presets():
        is_table = rlkit.preset(preset).network.kind == "table"
        for env in ("CartPole-v1", "Taxi-v4", "LunarLander-v3", *(() if is_table else ("ALE/Pong-v5",))):
            changes = {}
            if is_table and env != "Taxi-v4":
                changes = {"network": {"bins": 3, "bounds": [[-1, 1]] * (4 if env == "CartPole-v1" else 8)}}
            for n_envs in (1, 3):
                yield env, preset, small_spec(preset, **changes), n_envs


def test_resuming_in_a_new_process_equals_an_unbroken_run_bit_for_bit(tmp_path):
    cases = list(resume_cases())
    if not FULL:
        # One case for each preset, and each env at least once.
        random.Random(0).shuffle(cases)
        cases = list({case[key]: case for key in (0, 1) for case in cases}.values())
    jobs = []
    for index, (env, preset, spec, n_envs) in enumerate(cases):
        backend = "auto" if FULL or index == len(cases) - 1 else "eager"
        name = tmp_path / f"{preset}-{env.replace('/', '')}-{n_envs}-{index}"
        unbroken, broken = (rlkit.Agent(env, spec, seed=1, n_envs=n_envs, backend=backend) for _ in range(2))
        unbroken.learn(170).save(f"{name}.unbroken")
        done = 100
        broken.learn(done)
        while not any(broken.training.envs.lengths):  # On to the middle of an episode.
            broken.learn(1)
            done += 1
        broken.save(f"{name}.resumed")
        assert not same_weights(broken, unbroken)
        jobs.append((f"{name}.resumed", backend, 170 - done))
    result = subprocess.run([sys.executable, "-c", RESUME, json.dumps(jobs)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "not exact" not in result.stderr
    different = [
        path.stem
        for path in tmp_path.glob("*.resumed")
        if path.read_bytes() != path.with_suffix(".unbroken").read_bytes()
    ]
    assert different == []
