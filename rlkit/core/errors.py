"""The errors that rlkit raises on purpose. Each message names the cause and what to do."""


class RlkitError(Exception):
    """A mistake in what rlkit was given. The command prints it without a traceback."""


class SpecError(RlkitError, ValueError):
    """A spec, or an argument, that is invalid or does not fit the env."""


class PluginError(SpecError):
    """A plugin that a spec names is missing or broken."""


class EnvError(RlkitError, ValueError):
    """An env that cannot be made or used, or that gave a value outside its contract."""


class CheckpointError(RlkitError, ValueError):
    """A checkpoint that cannot be written, read or used."""


class CompileError(RlkitError):
    """A step that the chosen backend cannot run."""


class UnsupportedOperationError(CompileError):
    """A sound step that holds an operation which one backend does not take."""


class DivergenceError(RlkitError, FloatingPointError):
    """The loss or its gradient stopped being finite."""


class ExperimentError(RlkitError):
    """A comparison or a search in which no run succeeded."""


class TooLargeError(RlkitError, MemoryError):
    """A replay, table or network that does not fit in memory."""
