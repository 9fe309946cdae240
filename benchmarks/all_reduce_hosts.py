"""A ring all-reduce between hosts with slow links, against what the links could carry.

    python -m benchmarks.all_reduce_hosts [--hosts N] [--mib N] [--gbits N] [--calls N]

The hosts are network namespaces on this machine. Exits with 1 if the target is missed.
"""

import json
from statistics import median

import typer

from tests.hosts.rig import Rig

TARGET = 0.9
# A link's rate counts whole Ethernet frames, of which TCP with timestamps can fill this much.
PAYLOAD_SHARE = 1448 / 1514

DRIVER = """
    import json, socket, sys, time
    import numpy as np
    import mrframe as mr

    def timed(comm, nbytes, calls):
        pattern = np.resize(np.arange(1009, dtype=np.float32), nbytes // 4)
        expected, x, times = pattern * sum(range(comm.size + 1)), np.empty_like(pattern), []
        for _ in range(1 + calls):  # the first opens TCP's windows
            np.multiply(pattern, comm.rank + 1, out=x)
            comm.barrier()
            started = time.perf_counter()
            comm.all_reduce(x, out=x, algorithm="ring")
            times.append(time.perf_counter() - started)
            comm.barrier()
            assert np.array_equal(x, expected)
        return times[1:]

    size, nbytes, calls = map(int, sys.argv[1:])
    with mr.Group(size, cpus_per_rank=1) as group:
        assert len(set(group.run(lambda comm: socket.gethostname()))) == size
        print(json.dumps(np.max(group.run(timed, nbytes, calls), axis=0).tolist()))
"""


def main(hosts: int = 4, mib: int = 64, gbits: float = 1.0, calls: int = 9) -> None:
    nbytes = mib << 20
    with Rig(hosts, cpus=1) as rig:
        for host in rig.hosts:
            host.limit(gbits * 1e9)
        times = json.loads(rig.run(DRIVER, hosts, nbytes, calls, timeout=3600).stdout)
        sent = max(host.traffic().sent for host in rig.hosts[1:]) / (1 + calls)
    least = 2 * (hosts - 1) / hosts * nbytes  # that some host must send, by any algorithm
    bound = least * 8 / (gbits * 1e9)
    share = bound / median(times)
    print(f"{mib} MiB over {hosts} hosts at {gbits:g} Gbit/s, {calls} calls")
    print(f"bound    {bound:.3f} s, or {bound / PAYLOAD_SHARE:.3f} s with the packets' headers")
    print(f"measured {median(times):.3f} s ({min(times):.3f}-{max(times):.3f})")
    print(f"share    {share:.1%} of the bound, {share / PAYLOAD_SHARE:.1%} with the headers")
    print(f"sent     {sent / least:.3f} of the least bytes")
    if share < TARGET:
        print(f"missed the target of {TARGET:.0%}")
        raise typer.Exit(1)


if __name__ == "__main__":
    typer.run(main)
