"""Runs the real servers that the scripts in tests/servers install and start.

Each script takes `install`, or `run FOLDER PORT...` to serve on loopback in the foreground."""

import os
import signal
import subprocess

from support.gateway import ROOT, free_port, wait_for


class Server:
    def __init__(self, name, folder, is_ready, ports=1):
        """is_ready(server) is polled after each start, and may raise OSError until then."""
        self.script = ROOT / "tests" / "servers" / name
        self.folder = folder
        self.is_ready = is_ready
        self.ports = [free_port() for _ in range(ports)]
        self.port = self.ports[0]
        self.log_path = folder / f"{name}.log"
        self.process = None

    def start(self):
        subprocess.run([self.script, "install"], check=True)
        with self.log_path.open("ab") as log:
            command = [self.script, "run", self.folder, *map(str, self.ports)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_for(self._answers, self.script.name, timeout=400)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log_path.read_text(errors="replace")[-4000:]
        try:
            return self.is_ready(self)
        except OSError:
            return False

    def stop(self, how=signal.SIGTERM):
        """The folder and the ports stay, so start() brings the same server back."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, how)
            try:
                self.process.wait(60)
            except subprocess.TimeoutExpired:
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
