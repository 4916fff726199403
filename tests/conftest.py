import ctypes
import os
import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
torch.set_num_threads(1)
# A shell starts a job in the background with Ctrl-C ignored, and Python then leaves it so.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

_PROVOKE_TORCH = {
    "test_a_mistake_is_refused_with_its_cause",
    "test_a_second_derivative_that_cannot_be_lowered_is_unsupported_and_not_faulty",
}


def pytest_runtest_setup(item):
    if (
        os.name == "nt"
        and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
        and item.originalname in _PROVOKE_TORCH
    ):
        pytest.skip("Wine can crash when torch throws a C++ exception")
