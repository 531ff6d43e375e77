"""Usage: rpc.py DIRECTORY RANK

Each of two ranks has the other add tensors, over the `ibv` transport of PyTorch's RPC.
"""

import os
import sys

import torch
from torch.distributed import rpc

directory, rank = sys.argv[1], int(sys.argv[2])
os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
options = rpc.TensorPipeRpcBackendOptions(
    init_method=f"file://{directory}/store", _transports=["ibv"], _channels=["basic"]
)
rpc.init_rpc(f"rank{rank}", rank=rank, world_size=2, rpc_backend_options=options)
for _ in range(4):
    terms = torch.rand(1 << 19)
    assert torch.equal(rpc.rpc_sync(f"rank{1 - rank}", torch.add, (terms, 1)), terms + 1)
rpc.shutdown()
print("verified")
