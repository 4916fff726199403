"""Products that leave out zeros and unread outputs give what whole ones do."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from rlkit.backends.native import backend, fusion, translation
from rlkit.core.backup import pick
from rlkit.core.random import Stream
from tests.backends.harness import assert_matches_eager, compiled, makers, with_gradients


def multiplications(step):
    statements = fusion.fuse(translation.translate(backend.record(step, Stream(0)))[0])
    return sum(torch.Size(loop.sizes).numel() for loop in statements if loop.reduction and loop.pinned)


SPARSE = {
    "one_hot": lambda labels: F.one_hot(labels[:, 0], 200).float(),
    "with an axis": lambda labels: F.one_hot(labels[:, :1], 200).float().flatten(1),
    "counts": lambda labels: torch.zeros(len(labels), 200).scatter_add(1, labels, labels / 50),
    "overwritten": lambda labels: torch.zeros(len(labels), 200).scatter(1, labels, 2.0),
    "not on zeros": lambda labels: torch.ones(len(labels), 200).scatter(1, labels[:, :1], 2.0),
    "two scatters": lambda labels: SPARSE["counts"](labels).scatter_add_(1, labels // 2, labels / 9),
    "changed": lambda labels: SPARSE["one_hot"](labels).add_(1),
    "changed in part": lambda labels: (x := SPARSE["one_hot"](labels), x[:, 3].fill_(2))[0],
    "labels changed": lambda labels: (SPARSE["counts"](labels), labels.floor_divide_(2))[0],
    "regrouped": lambda labels: F.one_hot(labels // 2, 100).float().flatten(1),
}


@pytest.mark.parametrize("name", SPARSE)
@given(m=makers)
def test_products_with_a_sparse_matrix_match_eager(name, m):
    def products(labels, wide, narrow):
        x = SPARSE[name](labels)
        return x @ wide, x.t() @ narrow, narrow.t() @ x, wide.t() @ x.t(), x.sum(0)

    rows, width = m.pick(1, 5, 17), m.pick(1, 3, 16)
    labels = m.tensor(torch.int64, [rows, 2], low=0, high=m.pick(3, 200))
    assert_matches_eager(
        products, labels, *(m.tensor(torch.float32, [n, width]) for n in (200, rows)), tolerance=2e-4
    )


@given(m=makers, meddling=st.sampled_from(["none", "weights", "inputs", "outputs"]))
def test_the_values_of_the_taken_actions_and_their_gradients_match_eager(m, meddling):
    rows, outputs = m.pick(1, 5, 17), m.pick(1, 1, 3)
    action = m.tensor(torch.int64, [rows], low=0, high=m.pick(2, 60))

    def taken(*layer):
        q = F.linear(*layer)
        if meddling != "none":
            {"inputs": layer[0], "weights": layer[1], "outputs": q}[meddling][0].mul_(2)
        return pick(q.view(rows, 60, outputs), action)

    shapes = [rows, 7], [60 * outputs, 7], [60 * outputs]
    layer = [m.tensor(torch.float32, shape) for shape in shapes[: m.pick(2, 3)]]
    assert_matches_eager(with_gradients(taken) if meddling == "none" else taken, *layer, tolerance=2e-4)


def test_a_layer_from_labels_to_taken_actions_needs_no_whole_product():
    labels, first, last = torch.arange(8), torch.ones(16, 500), torch.ones(300, 16)

    def values(first, last):
        return pick(F.linear(F.linear(F.one_hot(labels, 500).float(), first), last)[..., None], labels)

    def update():
        for weight, gradient in zip((first, last), with_gradients(values)(first, last)[1], strict=True):
            weight.sub_(gradient)

    assert multiplications(update) == 0 < multiplications(lambda: last.copy_(last @ first[:, :16]))


@pytest.mark.parametrize("bad", [-1, 500])
def test_a_label_out_of_range_is_still_refused(bad):
    labels, weight, out = torch.tensor([0, bad]), torch.ones(500, 4), torch.zeros(2, 4)
    with pytest.raises(IndexError, match="out of range"):
        compiled(lambda: out.copy_(F.one_hot(labels, 500).float() @ weight)).run()
