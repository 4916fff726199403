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
    "test_a_change_that_breaks_the_network_is_undone",
    "test_a_closure_refers_to_the_network_that_holds_it",
    "test_a_mistake_is_refused_with_its_cause",
    "test_a_part_that_cannot_be_compiled_runs_eagerly_with_one_line_said",
    "test_a_private_call_that_has_moved_is_named_and_no_tensor_changes",
    "test_a_resized_buffer_or_a_late_tie_is_copied_and_a_load_names_the_way",
    "test_a_second_derivative_that_cannot_be_lowered_is_unsupported_and_not_faulty",
    "test_a_step_that_needs_values_is_refused_by_name",
    "test_a_view_that_torch_refuses_is_refused",
    "test_an_edit_reaches_predictions_training_the_target_and_copies",
    "test_an_encoder_that_torch_can_train_trains",
    "test_going_eager_makes_no_second_replay",
    "test_plain_attributes_are_saved_and_reach_the_target",
    "test_state_in_a_librarys_object_is_followed_and_saved",
    "test_torchs_own_modules_train_and_resume_after_an_edit",
    "test_weights_that_are_replaced_count_as_changed_in_place",
    "test_what_can_be_neither_lowered_nor_left_to_torch_is_refused_by_name",
    "test_work_on_the_host_is_refused",
    "test_work_that_waits_for_the_host_is_refused",
}


def pytest_runtest_setup(item):
    if (
        os.name == "nt"
        and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
        and item.originalname in _PROVOKE_TORCH
    ):
        pytest.skip("Wine 8's own C++ runtime can crash after torch throws an exception")
