from typing import Literal

import pytest
from pydantic import create_model

from rlkit.parts import CompileError, SpecError
from rlkit.testing import ConformanceError, conformance_checks


class Faults(list):
    """Faulty specs, each with the name of the check that should catch it."""

    def add(self, check, base, method="build"):
        """Makes a spec that is `base` with the decorated function as its `method`."""

        def register(function):
            kind, parent = function.__name__, type("Faulty", (base,), {method: function})
            spec = create_model(kind, __base__=parent, kind=(Literal[kind], kind))
            self.append(pytest.param(spec, check, id=kind))

        return register


def assert_caught(spec, name):
    (check,) = [check for check in conformance_checks(spec) if check.name == name]
    with pytest.raises(ConformanceError, match=f"breaks {name}\n") as failure:
        check.run()
    # The check must have seen the fault, and not a crash of the part.
    assert isinstance(failure.value.__cause__, ConformanceError | CompileError | SpecError)
