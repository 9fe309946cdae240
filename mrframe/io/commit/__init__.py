"""The commit protocols, by which an output appears whole or not at all.

Everything is written into a hidden staging folder, each part under a name that no retry shares.
Then the driver commits the parts of the tasks that succeeded, and removes the folder.

    disk, store   how each commits, and clears up after a driver that was killed
    output        what they share: which files a commit adds, and which it may remove
"""

from mrframe.io.commit.disk import DiskOutput
from mrframe.io.commit.output import Output, OutputSpec
from mrframe.io.commit.store import StoreOutput
from mrframe.io.storage import Location


def output_at(target: Location, spec: OutputSpec) -> Output:
    return (DiskOutput if target.filesystem is None else StoreOutput)(target, spec)
