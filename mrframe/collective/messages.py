"""A message from one rank to another: a pickle, with the memory of its arrays beside it."""

import io
import pickle
import struct
import sys
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from mrframe.collective.device_array import DeviceArray
from mrframe.collective.operands import ON_DEVICE, Array, Kind, unpack, wrap
from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import is_on_device, is_tensor

# The tag, the run, how many arrays there are, and the length of the pickle.
_HEADER = struct.Struct("<4q")
_SIZE = np.dtype("<i8")


class Message(NamedTuple):
    """A message that has arrived from `peer`, and is valid only in the `Group.run` that sent it."""

    peer: int
    tag: int
    run: int
    pickled: Array
    arrays: list[Array]

    @property
    def nbytes(self) -> int:
        return len(self.pickled) + sum(map(len, self.arrays))

    def load(self) -> Any:
        return pickle.loads(self.pickled.data, buffers=[array.data for array in self.arrays])


def encode(x: Any, tag: int, run: int) -> list[memoryview]:
    """A message as buffers to send: its header and pickle, then the memory of each array."""
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    try:
        _ArrayPickler(stream, 5, buffer_callback=buffers.append).dump(x)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"x cannot be sent, as it cannot be pickled: {error}") from None
    arrays = [buffer.raw() for buffer in buffers]
    sizes = np.array(list(map(len, arrays)), _SIZE).tobytes()
    header = _HEADER.pack(tag, run, len(arrays), stream.tell())
    return [memoryview(b"".join([header, sizes, stream.getbuffer()])), *filter(len, arrays)]


def decode(peer: int) -> Generator[Array, None, Message]:
    """Yields each buffer that the next bytes are to fill, and returns the message."""
    yield (header := np.empty(_HEADER.size, np.uint8))
    tag, run, count, length = _HEADER.unpack(header.data)
    yield (rest := np.empty(count * _SIZE.itemsize + length, np.uint8))
    arrays = [np.empty(size, np.uint8) for size in rest[:-length].view(_SIZE).tolist()]
    yield from filter(len, arrays)
    return Message(peer, tag, run, rest[-length:], arrays)


class _ArrayPickler(pickle.Pickler):
    """Pickles tensors and device arrays as NumPy arrays, whose memory is sent where it lies."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:  # or it would arrive so
            return value.copy().__reduce_ex__(5)
        if isinstance(value, type) or not (is_tensor(value) or is_on_device(value)):
            return NotImplemented
        # A parameter, a sparse tensor and their like are more than their memory.
        if is_tensor(value) and (type(value).__name__ != "Tensor" or value.requires_grad):
            return NotImplemented
        if is_tensor(value) and value.is_floating_point() and value.itemsize == 1:
            # Neither NumPy nor torch's own pickle takes these.
            return type(value).view, (value.view(sys.modules["torch"].uint8), value.dtype)
        try:
            spec, (array,) = unpack(value)
        except UsageError:
            return NotImplemented
        host = array.to_host() if isinstance(array, DeviceArray) else array
        return _restored, (host, spec.leaves[0][2])


def _restored(array: Array, kind: Kind) -> Any:
    return wrap(DeviceArray.from_host(array) if kind in ON_DEVICE else array, kind)
