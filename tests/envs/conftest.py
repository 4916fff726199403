import gc

import pytest

from rlkit.envs import open_envs
from tests.envs.toys import KINDS


@pytest.fixture
def opened():
    """Opens a list of env makers as one of `KINDS`, and closes it after the test."""
    sources = []

    def open_as(kind, makers, seed=0, **options):
        gc.freeze()  # a forked worker must not collect other tests' garbage, which may own threads
        source = KINDS[kind](makers)
        gc.unfreeze()
        envs = open_envs(
            source,
            n_envs=len(makers),
            seed=seed,
            workers=min(2, len(makers)) * (kind == "workers"),
            **options,
        )
        sources.append(envs if callable(source) else source)
        return envs

    yield open_as
    for source in sources:
        source.close()
