"""The partitioned write of a logical plan, which only a job that writes has to import."""

from mrframe.operators.shuffle import Shuffle
from mrframe.operators.write import HivePartitionWriter, Write
from mrframe.plan.keyed import Keyed
from mrframe.plan.node import node


@node
class WritePartitions(Keyed):
    """Writes the rows to a folder for each key. Its output is the `Part`s that it wrote."""

    writer: Write

    def shuffle(self) -> Shuffle:
        return HivePartitionWriter(keys=self.keys, writer=self.writer)

    def partitioning(self, partitions: int | None) -> None:
        return None

    def __str__(self) -> str:
        return f"{self.writer}, partitioned by {', '.join(self.keys)}"
