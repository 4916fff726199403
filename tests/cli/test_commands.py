import json
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence

import rlkit as library
from rlkit.runs.curve import trailing_mean

OWN = "--env hallway:Hallway-v0 --backend eager"


@pytest.fixture
def run(train, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rlkit.runs.curve.save_curve", lambda *_: None)
        train("--steps 300 --out run")


def test_help_imports_nothing_heavy():
    script = (
        "import sys, rlkit.cli; rlkit.cli.main(['train', '--help']); print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "--resume" in result.stdout
    assert not {"torch", "numpy", "gymnasium", "matplotlib"} & set(result.stderr.split())


def test_version_is_the_packages(rlkit):
    assert rlkit("--version").out == f"rlkit {library.__version__}\n"


@pytest.mark.parametrize("options", ["dqn", "--preset dqn --json"])
def test_a_printed_spec_reads_back(rlkit, options):
    Path("s.yaml").write_text(rlkit(f"spec {options} --set network.hidden=[8,8] --set n_steps=2").out)
    assert library.load_spec("s.yaml") == library.preset("dqn").replace(network={"hidden": [8, 8]}, n_steps=2)


def test_the_presets_and_the_schema_are_printed(rlkit):
    assert {"default", "sarsa", "dueling-dqn"} <= set(rlkit("spec --list").out.splitlines())
    assert "gamma" in json.loads(rlkit("schema").out)["properties"]


@pytest.mark.parametrize("source", ["run", "run/agent.rlkit"])
def test_eval_prints_only_json_even_if_the_env_prints(rlkit, run, source):
    report = json.loads(rlkit(f"eval {source} {OWN} --episodes 7 --seed 3 --json").out)
    agent = library.Agent.load("run/agent.rlkit", backend="eager")
    expected = library.evaluate(agent, "hallway:Hallway-v0", 7, seed=3)
    assert (report["mean"], report["returns"]) == (expected.mean, expected.returns.tolist())


def test_a_registered_env_need_not_be_named_again(rlkit, train, no_curves):
    train("--steps 50 --out run", env="FrozenLake-v1")
    assert "from step 50" in rlkit("train --resume run --steps 80").err
    assert "FrozenLake-v1, after 80 steps" in rlkit("eval run --episodes 2 --backend eager").out


@pytest.mark.parametrize(
    "line", ["eval run --backend eager", "play run --video 'a b.gif' --backend eager", "train --resume run"]
)
def test_a_module_that_a_run_names_is_imported_only_by_the_command_shown(rlkit, run, monkeypatch, line):
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "hallway")
        advice = rlkit(line, 1).err.splitlines()[-1]
        assert "hallway" not in sys.modules
    assert "Mean return" in rlkit(advice.strip().removeprefix("rlkit ")).out


def test_a_gif_shows_each_state_of_the_episode_and_the_last(rlkit, run):
    rlkit(f"play run {OWN} --video 'films/%d.gif'")
    frames = [np.array(frame.convert("L")) for frame in ImageSequence.Iterator(Image.open("films/%d.gif"))]
    assert [frame[0].argmax() // 15 for frame in frames] in ([0, 1, 2, 3, 4], [1, 2, 3, 4])


def test_an_mp4_takes_frames_with_odd_sides(rlkit, run):
    rlkit(f"play run {OWN} --video a.mp4 --max-steps 2 --episodes 2")
    assert imageio_ffmpeg.count_frames_and_secs("a.mp4")[0] == 4


def test_an_env_that_cannot_render_is_refused(rlkit, run):
    assert "cannot be shown" in rlkit("play run --env hallway:Dark-v0 --video a.gif", 1).err
    assert not Path("a.gif").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_play_without_a_display_offers_a_video(rlkit, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert "rlkit play 'my run' --video play.gif" in rlkit("play 'my run'", 1).err


def test_closing_the_window_ends_play(rlkit, train, monkeypatch, no_curves):
    import pygame

    train("--steps 5 --out run", env="FrozenLake-v1")
    monkeypatch.setattr(pygame.display, "update", lambda: pygame.event.post(pygame.event.Event(pygame.QUIT)))
    assert rlkit("play run --episodes 1e6 --backend eager").out == ""


def test_plot_shows_names_as_typed_and_skips_a_row_being_written(rlkit, run, train):
    train("--steps 2 --out '_$x^$'")
    with Path("run/episodes.csv").open("a") as log:
        log.write("99,9")
    rlkit("plot run '_$x^$' --title '$\\nope$' --out both.svg")
    assert {"<!-- _$x^$ -->", "<!-- $\\nope$ -->"} <= {
        *map(str.strip, Path("both.svg").read_text().split("\n"))
    }


def test_plot_redraws_a_runs_curve_or_names_what_is_wrong(rlkit, run):
    rlkit("plot run")
    assert Image.open("run/curve.png").format == "PNG"
    assert ".png" in rlkit("plot run --out a.txt", 1).err
    with Path("run/episodes.csv").open("a") as log:
        log.write("1,2,3\n")
    assert "episodes.csv is damaged" in rlkit("plot run", 1).err


@given(st.lists(st.integers(-9, 9) | st.none(), max_size=12), st.integers(1, 15))
def test_the_trailing_mean_skips_gaps(values, window):
    windows = [
        [v for v in values[max(0, i + 1 - window) : i + 1] if v is not None] for i in range(len(values))
    ]
    expected = [sum(items) / len(items) if items else np.nan for items in windows]
    np.testing.assert_allclose(trailing_mean(np.array(values, float), window), expected)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_the_goal_the_return_and_epsilon(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    agent = library.Agent("FrozenLake-v1", "q-learning", seed=0, backend="eager")
    agent.learn(20).learn(30, progress_bar=True)
    out, err = capsys.readouterr()
    assert all(text in err for text in ("Starting", "50/50 steps", "steps/s", "return", "0.100"))
    assert (out, "\x1b[" in err) == ("", terminal)
