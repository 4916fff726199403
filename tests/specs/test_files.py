import pytest

import rlkit
from rlkit.core.errors import SpecError
from rlkit.specs.files import MAX_BYTES, MAX_DEPTH

CLEAN = "gamma: 0.9\nbuffer:\n  capacity: 50000\nlearner:\n  learning_rate: 0.001\n"
JSON = '{\n  "gamma": 0.9,\n  "buffer": {"capacity": 50000},\n  "learner": {"learning_rate": 0.001}\n}\n'


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "s.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return rlkit.load_spec(tmp_path / "s.yaml")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", '"1e-3"').replace("0.9", '"0.9"'),
        CLEAN.replace("50000", "5e4"),
        CLEAN.replace("50000", "50_000"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# Mine\n\n" + CLEAN.replace("\n", "  # café\n"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t# why\n\t\n\t# so\n"),
        CLEAN + "network:\npolicy:\n  # nothing yet\nvalue: {}\n",
        "---\n" + CLEAN.rstrip(),
        "gamma: .9\nbuffer.capacity: 50000\nlearner.learning_rate: 0.001",
        JSON,
        "\t" + JSON.replace("  ", "\t").replace(": ", ":\t").replace("\n", "\r\n") + "\t",
        JSON.replace("50000", "50000.0").replace("0.001", "1E-3").encode("utf-8-sig"),
    ],
    ids=range(16),
)
def test_a_file_as_people_type_it_gives_the_clean_spec(load, text):
    assert load(text) == rlkit.AgentSpec(
        gamma=0.9, buffer={"capacity": 50_000}, learner={"learning_rate": 1e-3}
    )


def test_a_million_may_be_written_1e6(load):
    assert load("buffer: {capacity: 1e6}").buffer.capacity == 1_000_000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "gamma: 0.5", 'line 6: found duplicate key "gamma"'),
        (JSON.replace("buffer", "gamma"), 'line 3: found duplicate key "gamma"'),
        (CLEAN + "buffer.capacity: 7", 'line 6: found duplicate key "buffer.capacity"'),
        (CLEAN.replace("capacity", "capcity"), "line 3: buffer: .* Did you mean 'capacity'"),
        (JSON.replace("learner", "lerner"), "line 4: .* Did you mean 'learner'"),
        (CLEAN + "learner.batch_sise: 3", "line 6: learner: .* Did you mean 'batch_size'"),
        (CLEAN.replace("50000", "50,000"), "line 3: buffer.capacity: .*'50,000'"),
        (CLEAN.replace("0.001", "0,001"), "line 5: learner.learning_rate.*valid number.*'0,001'"),
        (CLEAN.replace("0.9", ".nan"), "line 1: gamma"),
        (CLEAN + "network:\n  hidden: 64, 64", r"line 7: network.hidden: .*\[64, 64\]"),
        (CLEAN.replace("  ", "\t"), "line 3: .*indent with spaces"),
        (CLEAN.replace("gamma: ", "gamma:\xa0"), "no-break space"),
        (CLEAN.replace("gamma: ", "gamma:"), "space after each colon"),
        (JSON.replace("{\n", "{\n  // mine\n"), "a comment starts with #"),
        (f"```yaml\n{CLEAN}```", "remove the ```"),
        (CLEAN + "---\n" + CLEAN, "line 6: found another document"),
        ("\n", "is empty"),
        ("- gamma", "field: value"),
        ("gamma: 0.9 # café".encode("cp1252"), "UTF-8"),
        ("gamma: !!bool maybe", "not YAML"),
        ("%YAML 1.3\n---\ngamma: 0.5", "not YAML"),
        ("gamma: !!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("#" * (MAX_BYTES + 1), "limit of 64 KiB"),
        ("gamma: " + "[" * MAX_DEPTH + "]" * MAX_DEPTH, "limit of 32 levels"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "10,000 values",
        ),
        ("gamma: &a [*a]", "10,000 values"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_a_mistake_is_refused_with_its_place_and_cause(load, text, message):
    with pytest.raises(SpecError, match=f"s.yaml.*{message}"):
        load(text)
