"""Usage: swap.py server|client ADDRESS

The server offers two buffers. The client reads one and writes it reversed into the other, and
each checks what it got.
"""

import struct
import sys

from pyverbs.cm_enums import RAI_PASSIVE, RDMA_PS_TCP
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.enums import IBV_WC_SUCCESS
from pyverbs.qp import QPCap, QPInitAttr

PORT = "7471"
CONTENT = bytes(index % 251 for index in range(100_003))
SIZE = len(CONTENT)
OFFER = struct.Struct("!QIQI")


def endpoint(**address):
    queues = QPInitAttr(cap=QPCap(max_send_wr=4, max_recv_wr=4), sq_sig_all=1)
    return CMID(creator=AddrInfo(port_space=RDMA_PS_TCP, **address), qp_init_attr=queues)


def succeeded(completion):
    assert completion.status == IBV_WC_SUCCESS, completion


def server(address):
    listener = endpoint(src=address, src_service=PORT, flags=RAI_PASSIVE)
    listener.listen()
    peer = listener.get_request()
    source, sink = peer.reg_read(SIZE), peer.reg_write(SIZE)
    offer, done = peer.reg_msgs(OFFER.size), peer.reg_msgs(1)
    source.write(CONTENT, SIZE)
    offer.write(OFFER.pack(source.buf, source.rkey, sink.buf, sink.rkey), OFFER.size)
    peer.post_recv(done)
    peer.accept()
    peer.post_send(offer)
    succeeded(peer.get_send_comp())
    succeeded(peer.get_recv_comp())
    assert sink.read(SIZE, 0) == CONTENT[::-1]
    peer.disconnect()


def client(address):
    peer = endpoint(dst=address, dst_service=PORT)
    data, offer = peer.reg_msgs(SIZE), peer.reg_msgs(OFFER.size)
    peer.post_recv(offer)
    peer.connect()
    succeeded(peer.get_recv_comp())
    remote = OFFER.unpack(offer.read(OFFER.size, 0))
    peer.post_read(data, SIZE, *remote[:2])
    succeeded(peer.get_send_comp())
    assert data.read(SIZE, 0) == CONTENT
    data.write(CONTENT[::-1], SIZE)
    peer.post_write(data, SIZE, *remote[2:])
    succeeded(peer.get_send_comp())
    peer.post_send(offer, length=1)
    succeeded(peer.get_send_comp())
    peer.disconnect()
    print("verified")


{"server": server, "client": client}[sys.argv[1]](sys.argv[2])
