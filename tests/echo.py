"""An ordinary TCP server, or with its address the client, which checks that 4 MiB come back."""

import ctypes
import os
import socket
import sys

PORT = 7000

with socket.socket() as own:
    if len(sys.argv) == 1:
        own.bind(("0.0.0.0", PORT))
        own.listen()
        # Python's own accept uses accept4, which librspreload does not stand in for.
        number = ctypes.CDLL(None).accept(own.fileno(), None, None)
        while data := os.read(number, 1 << 16):
            while data:
                data = data[os.write(number, data) :]
    else:
        own.connect((sys.argv[1], PORT))
        for _ in range(64):
            sent = os.urandom(1 << 16)
            own.sendall(sent)
            assert own.recv(len(sent), socket.MSG_WAITALL) == sent
