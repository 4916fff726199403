import importlib
import sys

import pytest

from rlkit.specs import plugins


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution on the path as pip would leave it, with one entry point and perhaps its module."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def forget():
        importlib.invalidate_caches()
        plugins._entry_points.cache_clear()
        plugins._contents.cache_clear()

    def install(name, source=None, *, owner=None, module=None, entry_points=None):
        owner = owner or f"fake_{name}"
        module, info = module or owner, site / f"{owner}-1.2.3.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {owner}\nVersion: 1.2.3\n")
        (info / "entry_points.txt").write_text(entry_points or f"[rlkit]\n{name} = {module}\n")
        if source is not None:
            (site / f"{module}.py").write_text(source)
        forget()

    yield install
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
    forget()
