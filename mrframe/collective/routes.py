"""Route each array over the host links or the GPU links."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from mrframe.collective.device_array import DeviceArray
from mrframe.collective.executor import Link
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import Array, OperandSpec
from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import current_gpu

if TYPE_CHECKING:
    from mrframe.collective.cuda.transports import DeviceLinks


class Routes:
    """Selects the links for an array, by whether it is in host or device memory."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self.gpu: DeviceLinks | None = None

    def links_for(self, array: Array) -> Mapping[int, Link]:
        if self.gpu is not None and isinstance(array, DeviceArray):
            return self.gpu.links
        return self._mesh.links_for(array)

    def scale_for(self, array: Array) -> int:
        """How many times longer than a host message this array's messages may be."""
        return self.gpu.scale if self.gpu is not None and isinstance(array, DeviceArray) else 1

    def admit(self, spec: OperandSpec) -> int:
        """Refuse an operand that no links could carry. Returns the scale of its device arrays."""
        if not spec.on_device:
            return 1
        if self.gpu is None:
            raise UsageError("an array is on a GPU, but the group was not given device='cuda'")
        if (current := current_gpu()) != self.gpu.device.id:
            raise UsageError(f"this rank joined on GPU {self.gpu.device.id}, but is on {current}")
        return self.gpu.scale
