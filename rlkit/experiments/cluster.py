"""Carrying runs out on a Ray cluster that is already running. Runs and results travel as values."""

import logging
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from rlkit.core.errors import SpecError
from rlkit.experiments.packed_run import Packer, carry_out_packed
from rlkit.experiments.pools import CRASHED
from rlkit.experiments.run import Result, Run

_CONNECT_SECONDS = 10


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
        # `ray.init` would take "local", or nothing, as an order to start a cluster, with open ports.
        self._endpoint = None if self._address == "auto" else _endpoint_of(self._address)
        if find_spec("ray") is None:
            raise SpecError('Ray is not installed. In a clone of rlkit, run: pip install ".[ray]"')
        self._pending: dict[Any, str] = {}
        self._owns_connection = False

    def _connect(self) -> None:
        import ray

        try:
            if self._endpoint:  # Ray would try a dead address for many minutes.
                socket.create_connection(self._endpoint, _CONNECT_SECONDS).close()
            ray.init(self._address, logging_level=logging.WARNING)
        except (ray.exceptions.RayError, RuntimeError, ValueError, ConnectionAbortedError) as error:
            # Ray's client passes on the whole traceback of the server.
            reason = " ".join(re.sub(r"(?s).*\n(?=\w+Error: )", "", str(error)).split())[:400]
            advice = ". Install the cluster's versions of Ray and Python here" * ("version" in reason.lower())
            raise SpecError(
                f"cannot join the Ray cluster at {self._address}: {reason.rstrip('.')}{advice}"
            ) from error
        except OSError as error:
            raise SpecError(
                f"no Ray cluster answers at {self._address} ({error.strerror or error}). "
                "Start one with `ray start --head`, or leave Ray out to run on this machine"
            ) from error
        self._owns_connection = True

    def map(self, runs: Mapping[str, Run]) -> Iterator[tuple[str, Result]]:
        import ray

        if not ray.is_initialized():
            self._connect()
        # One retry, because on a cluster a death is often the machine's and not the run's.
        task = ray.remote(num_cpus=1, max_retries=1)(carry_out_packed)
        packer = Packer()
        for key, run in runs.items():
            gpus = int(run.procedure.device == "cuda")
            self._pending[task.options(num_gpus=gpus).remote(packer.pack(run))] = key
        while self._pending:
            (ended,), _ = ray.wait(list(self._pending))
            try:
                result = ray.get(ended)
            except ray.exceptions.WorkerCrashedError:
                result = CRASHED
            except ray.exceptions.RayError as error:
                result = Result.of_error(error)
            yield self._pending.pop(ended), result

    def close(self) -> None:
        if not (self._pending or self._owns_connection):
            return
        import ray

        for unfinished in self._pending:
            ray.cancel(unfinished, force=True)
        if self._owns_connection:
            ray.shutdown()
        self._pending, self._owns_connection = {}, False


def _endpoint_of(address: object) -> tuple[str, int]:
    if isinstance(address, str):
        with suppress(ValueError):
            parts = urlsplit(address if "://" in address else f"ray://{address}")
            if parts.scheme == "ray" and parts.hostname and parts.port:
                return parts.hostname, parts.port
    raise SpecError(
        f"a Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}. rlkit joins a running "
        "cluster, and never starts one"
    )
