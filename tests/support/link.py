"""A network link on loopback that can be cut."""

import contextlib
import socket
import threading


class Link:
    """Passes connections to its `port` on to another port. Use it in a `with`."""

    def __init__(self, to_port):
        self.to_port = to_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.flowing = threading.Event()
        self.flowing.set()
        self.is_refusing = False
        self.sockets = set()

    def cut(self):
        """Ends every connection, and each new one at once."""
        self.is_refusing = True
        self.end(*self.sockets.copy())

    def stall(self):
        """Holds all bytes back, and tells neither side."""
        self.flowing.clear()

    def mend(self):
        self.is_refusing = False
        self.flowing.set()

    def end(self, *sockets):
        for each in sockets:
            self.sockets.discard(each)
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def pump(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                self.flowing.wait()
                target.sendall(data)
        self.end(source, target)

    def carry(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(("127.0.0.1", self.to_port)) as far:
            self.sockets |= {near, far}
            if self.is_refusing:
                return
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self.pump, args=(far, near), daemon=True)
            back.start()
            self.pump(near, far)
            back.join()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.carry, args=(self.listener.accept()[0],), daemon=True).start()

    def __enter__(self):
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self.flowing.set()
        self.end(self.listener)
        self.listener.close()
