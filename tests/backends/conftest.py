import pytest

from rlkit.backends import get_backend


@pytest.fixture(autouse=True, scope="package")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        get_backend("numba")  # So that its check leaves nothing in a test's own folder.
        yield
