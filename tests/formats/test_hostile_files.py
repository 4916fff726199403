"""A file with one value changed, and its checksum made valid again, opens or gets one of rlkit's errors.

RLKIT_FULL=1 tries many more.
"""

import copy
import hashlib
import io
import json
import os
import random
import shutil
import tracemalloc
import zipfile
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch

import rlkit
from rlkit.cli import main
from rlkit.cli.options import parse_arguments
from rlkit.core.errors import CheckpointError, RlkitError
from rlkit.runs.folder import RunFolder
from rlkit.sb3 import DQN
from rlkit.sb3.space_text import read_space
from tests.agent.toys import small_spec

TRIES = 2000 if os.environ.get("RLKIT_FULL") else 60
VALUES = [None, True, -1, 0, 7, 0.5, float("nan"), "", "x", [], {}, [[]], [0], {"$tensor": "0"}]
RUN = Path(__file__).parent / "1" / "run"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def places(tree, path=()):
    items = tree.items() if isinstance(tree, dict) else enumerate(tree[:3]) if isinstance(tree, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


def changed(tree, place, value):
    tree = copy.deepcopy(tree)
    reduce(getitem, place[:-1], tree)[place[-1]] = value
    return tree


def assert_each_opens_or_is_refused(tree, use):
    rng, refused = random.Random(0), 0
    every = list(places(tree))
    for _ in range(TRIES):
        place, value = rng.choice(every), rng.choice(VALUES)
        print(place, value)
        try:
            use(changed(tree, place, value))
        except RlkitError:
            refused += 1
    assert 0 < refused < TRIES


@pytest.fixture
def checkpoint():
    """Its header with the state within it, and a function that learns on from a file with another."""
    rlkit.Agent("CartPole-v1", small_spec(), seed=0, backend="eager").learn(20).save("agent")
    whole = Path("agent").read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    metadata = header.pop("__metadata__")

    def use(tree):
        tree = {**tree, "__metadata__": {**metadata, "state": json.dumps(tree["state"])}}
        del tree["state"]
        text = json.dumps(tree).encode()
        body = len(text).to_bytes(8, "little") + text + whole[end:-32]
        Path("changed").write_bytes(body + hashlib.sha256(body).digest())
        rlkit.Agent.load("changed", backend="eager").learn(4)

    return {**header, "state": json.loads(metadata["state"])}, use


def test_a_checkpoint_with_any_value_changed(checkpoint):
    assert_each_opens_or_is_refused(*checkpoint)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("state", "model", "network", "encoder.leaves.0.scale"), 0),
        (("state", "source"), {"envs": {}}),
        (("state", "source", "envs"), 7),
        (("state", "training", "training.buffer.reward", "data"), 0),
        (("state", "training", "training.learner", "starts_after"), None),
        (("state", "training", "training.learner.rounds", "fired"), "x"),
        (("state", "training", "training.loop", "surplus", "steps"), None),
        (("state", "steps"), 10**30),
        (("state", "env", "kwargs"), {"many": [{"$array": "sha256"}] * 10_000}),
        (("0", "shape"), [4.0]),
    ],
)
def test_a_checkpoint_that_cannot_be_right_is_named(checkpoint, place, value):
    tree, use = checkpoint
    with pytest.raises(CheckpointError, match="changed"):
        use(changed(tree, place, value))


@pytest.fixture
def archive():
    """Its members, and a function that learns on from an archive with some of them replaced."""
    theirs = pytest.importorskip("stable_baselines3")
    model = theirs.DQN("MlpPolicy", "CartPole-v1", learning_starts=0, policy_kwargs={"net_arch": [4]})
    model.learn(4).save("theirs.zip")
    with zipfile.ZipFile("theirs.zip") as file:
        members = {name: file.read(name) for name in file.namelist()}

    def use(changes):
        with zipfile.ZipFile("changed.zip", "w", zipfile.ZIP_DEFLATED) as file:
            for name, content in {**members, **changes}.items():
                file.writestr(name, content)
        DQN.load("changed.zip", "CartPole-v1", backend="eager").learn(4)

    return members, use


def test_an_sb3_archive_with_any_value_changed(archive):
    members, use = archive
    assert_each_opens_or_is_refused(json.loads(members["data"]), lambda data: use({"data": json.dumps(data)}))


@pytest.mark.parametrize(
    "tensor",
    [torch.zeros(1).expand(10**6, 10**6), torch.zeros(4, 4).to_sparse(), torch.zeros(4, device="meta")],
)
def test_an_sb3_archive_holds_only_plain_tensors(archive, tensor):
    members, use = archive
    moments = torch.load(io.BytesIO(members["policy.optimizer.pth"]))
    torch.save(changed(moments, ("state", 0, "exp_avg"), tensor), stream := io.BytesIO())
    with pytest.raises(CheckpointError, match="not a plain array"):
        use({"policy.optimizer.pth": stream.getvalue()})


def test_a_small_sb3_archive_cannot_unpack_to_a_huge_one(archive):
    with zipfile.ZipFile(inner := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("archive/data/0", bytes(10**7))
    for weights in (bytes(10**7), inner.getvalue()):
        with pytest.raises(CheckpointError, match="would unpack to 10,0"):
            archive[1]({"policy.pth": weights})


@pytest.mark.parametrize(
    "text",
    [
        "'a': Box(0, 1, (1000,), U1000000)",
        "'a': Box(0, 1, (-100000, -100000), float32)",
        "'a': Box(0, 1, (0, 1e9, 1e9), float32)",
        "'a': Box(0, 1, (4,), uint8), 'b': Box(0, 1, (4096, 4096), float64)",
    ],
)
def test_the_text_of_a_space_cannot_fill_the_memory(text):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"not supported|bad shape|more than"):
            read_space({":type:": "<class 'gymnasium.spaces.dict.Dict'>", "spaces": text})
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_plan_with_any_value_changed(monkeypatch):
    monkeypatch.setattr("rlkit.runs.curve.save_curve", lambda *_: None)
    plan, rng, codes = {**json.loads((RUN / "run.json").read_text()), "steps": 205}, random.Random(0), set()
    for _ in range(TRIES):
        run = shutil.copytree(RUN, "run", dirs_exist_ok=True)
        key, value = (
            rng.choice(list(RunFolder(RUN).read_plan()))[0],
            rng.choice([*VALUES, 10**30, ["x"], ["a=("]]),
        )
        Path(run, "run.json").write_text(json.dumps({**plan, key: value}))
        codes.add(main(["train", "--resume", run]))
    assert codes == {0, 1}
    for text in ("({[]},)", f"({'-' * 90_000}1)", f"({'1+' * 9000}1)"):
        assert parse_arguments([f"a={text}"]) == {"a": text}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_is_read_as_windows_saves_it_and_however_long_its_arguments_are(encoding):
    folder = RunFolder(".")
    plan = RunFolder(RUN).read_plan().replace(env_args=["map=" + "é\udcff" * 50_000])
    folder.write_plan(plan)
    folder.plan.write_text(folder.plan.read_text(), encoding, newline="\r\n")
    assert folder.read_plan() == plan
    folder.plan.write_text("[" * 10**5)
    with pytest.raises(RlkitError, match="not JSON"):
        folder.read_plan()
