"""Usage: transfer.py DIRECTORY RANK ADDRESS

Rank 0 writes to rank 1's memory with Mooncake's transfer engine, and reads it back.
"""

import os
import pathlib
import sys
import time

from mooncake.engine import TransferEngine

SIZE = 8 << 20
directory, rank, address = pathlib.Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


def wait_for(name):
    while not (directory / name).exists():
        time.sleep(0.05)
    return (directory / name).read_bytes()


def announce(name, content):
    (directory / "draft").write_bytes(content)
    (directory / "draft").rename(directory / name)


engine = TransferEngine()
assert engine.initialize(address, "P2PHANDSHAKE", "rdma", "") == 0
buffer = engine.allocate_managed_buffer(SIZE)
if rank == 1:
    announce("target", f"{address}:{engine.get_rpc_port()} {buffer}".encode())
    assert wait_for("message") == engine.read_bytes_from_buffer(buffer, SIZE)
else:
    session, remote = wait_for("target").decode().split()
    message = os.urandom(SIZE)
    engine.write_bytes_to_buffer(buffer, message, SIZE)
    assert engine.transfer_sync_write(session, buffer, int(remote), SIZE) == 0
    engine.write_bytes_to_buffer(buffer, bytes(SIZE), SIZE)
    assert engine.transfer_sync_read(session, buffer, int(remote), SIZE) == 0
    assert engine.read_bytes_from_buffer(buffer, SIZE) == message
    announce("message", message)
print("verified")
