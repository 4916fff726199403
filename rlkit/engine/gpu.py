"""Training on a GPU: one copy each way for a step, and a replay that may have to stay on the host."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlkit.core.data import Batch, Transition, map_tensors
from rlkit.core.errors import TooLargeError
from rlkit.core.protocols import ReplayBuffer
from rlkit.core.state import KeptTensor, zeros
from rlkit.core.step_arrays import StepArrays
from rlkit.core.torch_modes import plain_torch
from rlkit.engine.actor import Actor
from rlkit.engine.devices import CPU
from rlkit.engine.trainer import Trainer

_ALIGNMENT = 16


class Upload:
    """Tensors on a device that stand for NumPy arrays, in one block, so that one copy brings them all."""

    def __init__(self, arrays: list[np.ndarray], device: torch.device) -> None:
        ends = np.cumsum([array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays]).tolist()
        self._block = torch.zeros(ends[-1], dtype=torch.uint8, device=device)
        self._places = [
            (slice(start, start + array.nbytes), array.reshape(-1).view(np.uint8))
            for start, array in zip([0, *ends], arrays, strict=False)
        ]
        self.tensors = [
            self._block[place].view(torch.from_numpy(array).dtype).view(array.shape)
            for (place, _), array in zip(self._places, arrays, strict=True)
        ]
        self.send()

    def send(self) -> None:
        # A new buffer each time: torch recycles a pinned one only once its copy has run.
        staged = torch.empty(len(self._block), dtype=torch.uint8, pin_memory=self._block.is_cuda)
        memory = staged.numpy()
        for place, data in self._places:
            memory[place] = data
        self._block.copy_(staged, non_blocking=self._block.is_cuda)


class HostReplay:
    """A buffer that is too large for the GPU, kept in the host's memory."""

    def __init__(self, buffer: ReplayBuffer, device: torch.device) -> None:
        self._buffer = buffer
        self._to_device: Callable[[Tensor], Any] = lambda tensor: tensor.to(device)

    def add(self, transition: Transition) -> None:
        self._buffer.add(map_tensors(Tensor.cpu, transition))

    def sample(self, size: int) -> Batch:
        self._sampled = self._buffer.sample(size)
        batch: Batch = map_tensors(self._to_device, self._sampled)
        return batch

    def take_errors(self, batch: Batch, errors: Tensor) -> None:
        self._buffer.take_errors(self._sampled, errors.cpu())


class GpuTrainer(Trainer):
    """With a replay, updates are launched once the next action is known, and overlap the envs' step."""

    def _on_device(self, arrays: list[np.ndarray]) -> list[Tensor]:
        device = self.context.device
        self._upload, self._is_stale, self._parked = Upload(arrays, device), False, list[KeptTensor]()
        # The actions, then the sum and the count of the losses.
        self._outcome = zeros((self.arrays.n_envs + 2,), torch.float64, device)
        self._received = torch.zeros_like(self._outcome, device=CPU, pin_memory=self._outcome.is_cuda)
        return self._upload.tensors

    def _build_buffer(self, backend: str) -> ReplayBuffer | None:
        context = self.context
        try:
            return super()._build_buffer(backend)
        except TooLargeError as error:
            if backend == "cuda-graph":
                raise
            reason = str(error)
        logging.getLogger("rlkit").warning(
            "Running on the eager backend, with the replay on the host: %s", reason
        )
        context.ledger.drop(context.child("buffer").path)
        self.compiler = self._new_compiler("eager")
        self.buffer = replace(context, device=CPU).build("buffer", self.actor.spec.buffer)
        return HostReplay(self.buffer, context.device)

    def _build_learner(self) -> None:
        super()._build_learner()
        self._overlaps = self.actor.spec.learner.uses_replay
        if self._overlaps:
            self._learn = lambda: None

    def _choose(self) -> None:
        super()._choose()
        self._outcome.copy_(torch.cat([self._step.action.to(self._outcome.dtype), self.losses.totals]))

    def act(self) -> None:
        if self._is_stale:  # Otherwise the last step's upload has brought where the envs stand.
            self._upload.send()
            self._is_stale = False
        super().act()
        received = self._received.copy_(self._outcome).numpy()
        self.arrays.action[:], self.losses.seen[:] = received[:-2], received[-2:].data
        if self._overlaps:
            self.learner.learn()

    def observe(self, steps: int, episodes: int) -> None:
        self._upload.send()
        super().observe(steps, episodes)

    def follow(self) -> None:
        self._upload.send()
        super().follow()

    def prepare(self) -> None:
        self._unpark()
        super().prepare()

    def resume(self) -> None:
        self._unpark()
        self._is_stale = True
        super().resume()

    def finish_updates(self) -> None:
        if self._overlaps:
            self.learner.learn()
        self.losses.download()

    def release(self) -> None:
        """Destroy the graphs, and move the replay to the host, where it can still be saved."""
        self.actor.prepare(to_train=False)
        self.compiler.forget()
        if self.buffer is not None and not self._parked:
            kept = (one for one in self.state_of(self.buffer).values() if isinstance(one, KeptTensor))
            self._parked = [one for one in kept if one.used_rows and one.tensor.device == self.context.device]
            for one in self._parked:
                one.move_to(CPU)

    def _unpark(self) -> None:
        while self._parked:
            self._parked.pop().move_to(self.context.device)


@plain_torch()
def build_trainer(actor: Actor, arrays: StepArrays, masked: bool, backend: str) -> Trainer:
    return (Trainer if actor.context.device == CPU else GpuTrainer)(actor, arrays, masked, backend)
