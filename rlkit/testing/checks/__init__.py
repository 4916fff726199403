"""The promises of each slot. A promise's name and docstring are what a failure prints."""

from rlkit.testing.checks import (
    agents,
    buffers,
    learners,
    networks,
    optimizers,
    policies,
    rules,
    schedules,
    syncs,
    values,
)

_MODULES = (rules, values, policies, schedules, networks, buffers, optimizers, syncs, learners)
PROMISES = [
    *(promise for module in _MODULES for promise in module.promise),
    *agents.of_every_spec,
    *agents.promise,
]
