from rlkit import parts
from rlkit.testing import conformance_tests

# Each comparison with eager costs a compile, so tests/plugins/test_matrix.py samples those.
SKIP = ["compiled_equals_eager"]

test_defaults = conformance_tests("rlkit", skip=SKIP)
test_options = conformance_tests(
    parts.Mlp(hidden=(8,), layer_norm=True, standardize_steps=20, head="dueling", head_hidden=(4,)),
    parts.Table(tables=2, head="dueling"),
    parts.Scalar(criterion="huber"),
    parts.RmsProp(centered=True, momentum=0.5, weight_decay=0.1),
    parts.Periodic(every=3, unit="episodes", tau=0.5),
    skip=SKIP,
    examples=10,
)
