"""What tkc keeps for a process group: the memory that its ranks share, and whether a call has failed."""

from __future__ import annotations

import datetime
import os
import socket
import weakref
from typing import NamedTuple, NoReturn

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory
from torch import Tensor

from . import _native
from ._errors import ArgumentError, GroupError

_LEAST_BYTES = 2 << 20  # The driver maps no less.


class Buffer(NamedTuple):
    """Bytes on this rank, and where it reaches those of each rank."""

    own: Tensor
    addresses: tuple[int, ...]


class Group:
    """One for each process group. Its ranks make the same calls in the same order, one at a time."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank, self.ranks = group.rank(), group.size()
        self.timeout = 600.0
        """The seconds for which a rank waits for the others. A CUDA graph keeps those of its capture."""
        self._name, self._store = group.group_name, group.get_group_store()
        self._exchanges = 0
        self._buffers: dict[int, Buffer] = {}
        self._outgrown: list[Buffer] = []  # A CUDA graph may still use them.
        self._failure: Tensor | None = None  # In pinned memory, where kernels set it.
        self._message = ""
        self._obstacle: str | None = None  # Why it shares no memory, once that is known.

    def check(self) -> None:
        """Raises a `GroupError` if a call has failed. It does not wait for those still queued."""
        if self._failure is not None and (word := int(self._failure)):
            self._message = _native.describe_failure(word)
        if self._message:
            raise GroupError(self._message)

    def shares_memory(self, device: torch.device) -> bool:
        """Whether kernels on this device can reach all ranks. The first time, all ranks must ask."""
        return not self._find_obstacle(device)

    def _find_obstacle(self, device: torch.device) -> str:
        if device.type != "cuda":
            return f"its tensors are on the {device.type.upper()}"
        if self._obstacle is None:
            self._obstacle = self._connect(device)
        return self._obstacle

    def _connect(self, device: torch.device) -> str:
        setting = os.environ.get("TKC_SHARED_MEMORY", "")
        if "0" in self._exchange(setting):
            return "TKC_SHARED_MEMORY is 0"
        if len(set(self._exchange("" if setting == "1" else socket.gethostname()))) > 1:
            return "its ranks are on several machines; if NVLink joins those, set TKC_SHARED_MEMORY=1"
        obstacle = ""
        try:
            self._buffers[0] = self._allocate(_LEAST_BYTES, device)
            self._failure = torch.zeros((), dtype=torch.int32, device="cpu", pin_memory=True)
        except RuntimeError as error:
            obstacle = f"rank {self.rank} cannot map its peers' memory: {str(error).splitlines()[0]}"
        return next(filter(None, self._exchange(obstacle)), "")

    def _fail(self, cause: str) -> NoReturn:
        self._message = f"the group has failed: {cause}"
        raise GroupError(self._message)

    def _exchange(self, text: str) -> list[str]:
        """Each rank's text. PyTorch's own collectives would wait far longer for a rank that never comes."""
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise ArgumentError(
                "the ranks must first share more memory, so make this call once before capture"
            )
        self._exchanges += 1
        keys = [f"tkc/{self._exchanges}/{rank}" for rank in range(self.ranks)]
        self._store.set(keys[self.rank], text)
        try:
            self._store.wait(keys, datetime.timedelta(seconds=self.timeout))
        except RuntimeError:
            for rank, key in enumerate(keys):
                if not self._store.check([key]):
                    self._fail(f"rank {rank} did not make the call in time, or made one with other shapes")
        return [self._store.get(key).decode() for key in keys]

    def _allocate(self, size: int, device: torch.device) -> Buffer:
        own = symmetric_memory.empty(size, dtype=torch.uint8, device=device).zero_()
        torch.cuda.current_stream(device).synchronize()  # A peer may write as soon as it has the address.
        return Buffer(own, self._beside(own, symmetric_memory.rendezvous(own, self._name).buffer_ptrs))

    def _buffer(self, number: int, size: int, device: torch.device) -> Buffer:
        """Number 0 is the kernels' own. The others stand in for tensors that are not symmetric."""
        known = self._buffers.get(number)
        if known and len(known.own) >= size:
            return known
        wishes = self._exchange(f"{size} bytes in buffer {number}")
        for rank, wish in enumerate(wishes):
            if wish != wishes[self.rank]:
                self._fail(
                    f"rank {rank} made another call: it needs {wish}, and this one {wishes[self.rank]}"
                )
        self._outgrown += [known] if known else []
        self._buffers[number] = self._allocate(max(1 << (size - 1).bit_length(), _LEAST_BYTES), device)
        return self._buffers[number]

    def _addresses_of(self, tensor: Tensor) -> tuple[int, ...] | None:
        """None unless it is symmetric. PyTorch would warn about a tensor of its usual allocator."""
        if tensor.untyped_storage().resizable():
            return None
        handle = symmetric_memory.rendezvous(tensor, self._name)
        return None if handle is None else self._beside(tensor, handle.buffer_ptrs)

    def _beside(self, tensor: Tensor, bases: list[int]) -> tuple[int, ...]:
        """The same place in each rank's allocation."""
        return tuple(base + tensor.data_ptr() - bases[self.rank] for base in bases)


_groups: weakref.WeakKeyDictionary[dist.ProcessGroup, Group] = weakref.WeakKeyDictionary()


def group_of(group: dist.ProcessGroup | None = None) -> Group:
    """What tkc keeps for a process group; by default, for that of all processes."""
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ArgumentError(
            "`group` must be a process group that this process belongs to; was `init_process_group` called?"
        )
    if group not in _groups:
        _groups[group] = Group(group)
    return _groups[group]


class GroupCall:
    """One call's memory. The native module asks for the `place`, the `memory` and the `slices`."""

    def __init__(self, group: Group, kernel: str, device: torch.device) -> None:
        self._group, self._kernel, self._device = group, kernel, device
        self._addresses: dict[int, tuple[int, ...]] = {}  # By the tensor's `id`.
        self._stand_ins = 0
        self._written: list[tuple[Tensor, Tensor]] = []  # Each with its stand-in.

    def _require_memory(self) -> None:
        if obstacle := self._group._find_obstacle(self._device):
            raise GroupError(
                f"`{self._kernel}` reaches other ranks' memory, but the group shares none: {obstacle}. "
                "The operators of `tkc.ops` use collectives instead"
            )

    def _stand_in(self, tensor: Tensor, *, written: bool) -> tuple[Tensor, tuple[int, ...]]:
        self._stand_ins += 1
        size = tensor.numel() * tensor.element_size()
        buffer = self._group._buffer(self._stand_ins, size, self._device)
        stand_in = buffer.own[:size].view(tensor.dtype).view(tensor.shape)
        if written:
            self._written.append((tensor, stand_in))
        return stand_in, buffer.addresses

    def share(self, tensor: Tensor, *, read: bool, written: bool) -> Tensor:
        """Gives the tensor if it is symmetric, and else a stand-in that is."""
        if tensor.numel() == 0:
            return tensor
        self._require_memory()
        if (addresses := self._group._addresses_of(tensor)) is None:
            stand_in, addresses = self._stand_in(tensor, written=written)
            tensor = stand_in.copy_(tensor) if read else stand_in
        self._addresses[id(tensor)] = addresses
        return tensor

    def finish(self) -> None:
        for tensor, stand_in in self._written:
            tensor.copy_(stand_in)

    def place(self) -> tuple[int, int]:
        return self._group.rank, self._group.ranks

    def memory(self, size: int) -> tuple[tuple[int, ...], int, float]:
        self._require_memory()
        addresses, failure = self._group._buffer(0, size, self._device).addresses, self._group._failure
        assert failure is not None
        return addresses, failure.data_ptr(), float(self._group.timeout)

    def slices(self, tensor: Tensor) -> tuple[int, ...]:
        """One that `share` did not give is a new result."""
        return self._addresses.get(id(tensor)) or self._stand_in(tensor, written=True)[1]
