"""A step follows a storage whose memory torch has swapped."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

from rlkit.backends import check_traceable
from rlkit.core.errors import RlkitError
from rlkit.core.random import Stream
from tests.backends.harness import compiled
from tests.backends.updates import Learner

MOVES = {
    "shared": torch.Tensor.share_memory_,
    "pickled for a process": lambda x: ForkingPickler.loads(ForkingPickler.dumps(x)),
    "grown": lambda x: x.untyped_storage().resize_(1 << 20),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("runs_before", [0, 2])
def test_updates_are_the_same_after_every_tensor_has_moved(move, runs_before):
    learner = Learner("numba")
    learner.after(runs_before)
    for x in (learner.weights, learner.obs, learner.stream.state, learner.rate, *learner.moments):
        before = x.data_ptr()
        MOVES[move](x)
        assert x.data_ptr() != before
    assert torch.equal(learner.after(4 - runs_before), Learner("numba").after(4))


def test_a_tensor_that_leaves_its_array_no_longer_writes_to_it():
    array = np.zeros(5, np.float32)
    x = torch.from_numpy(array)
    run = compiled(lambda: x.add_(1)).run
    run()
    x.share_memory_()
    run()
    assert (x.tolist(), array.tolist()) == ([2] * 5, [1] * 5)


def test_another_thread_may_move_storages_at_any_moment():
    rows, total = [torch.ones(5000) for _ in range(60)], torch.zeros(())
    step = compiled(lambda: total.copy_(sum(row.sum() for row in rows)))

    def share():
        # Whatever takes the freed memory holds other numbers.
        return [torch.full_like(row.share_memory_(), 7) for row in rows]

    totals = set()
    step.prepare()
    with ThreadPoolExecutor(1) as pool:
        sharing, over = pool.submit(share), False
        while not over:
            over = sharing.done()
            step.run()
            totals.add(total.item())
    assert (len(sharing.result()), totals) == (60, {60 * 5000})


@pytest.mark.parametrize("check", [compiled, check_traceable])
def test_a_move_while_the_step_is_traced_is_no_reason_to_refuse_it(check):
    x = torch.ones(3)

    def step():
        x.add_(1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(x.share_memory_).result()

    if result := check(step, Stream(0)):
        result.run()
    assert (x.is_shared(), x.tolist()) == (True, [2 if result else 1] * 3)


@pytest.mark.parametrize("size", [0, 396])
def test_a_shrunk_storage_raises_until_it_has_its_size_back(size):
    x, count = torch.ones(100), torch.zeros(())
    run = compiled(lambda: (count.add_(1), x.fill_(3))).run
    run()
    x.untyped_storage().resize_(size)
    for _ in range(2):
        with pytest.raises(RlkitError, match=f"400 bytes .* resized to {size}"):
            run()
    x.untyped_storage().resize_(400)
    run()
    assert (count.item(), x.tolist()) == (2, [3] * 100)


def test_a_dropped_step_frees_its_tensors_without_a_collection():
    array = np.zeros(5)
    step, alive = compiled(torch.from_numpy(array).neg_), weakref.ref(array)
    step.run()
    del array
    gc.collect()
    gc.disable()
    try:
        del step
        assert alive() is None
    finally:
        gc.enable()
