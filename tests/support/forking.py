"""Runs archdiff in a fork of a process that has done its imports, which are half of a short run's time."""

import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile


class Forker:
    def __init__(self, env):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=env, cwd="/")

    def run(self, folder, arguments, env, seconds):
        """The exit status and the output."""
        with tempfile.TemporaryFile("w+") as output:
            socket.send_fds(self._socket, [json.dumps([str(folder), arguments, env]).encode()], [output.fileno()])
            self._socket.settimeout(seconds)
            pid = int(self._socket.recv(32))
            try:
                status = int(self._socket.recv(32))
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                self._socket.recv(32)
                raise
            output.seek(0)
            return status, output.read()


def serve():
    """Returns in each fork, which is then as `python -m archdiff` would be."""
    gc.disable()
    import archdiff.harness.cli.commands  # noqa: F401

    gc.freeze()
    gc.enable()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 1)
        if not request:
            sys.exit()
        if not (pid := os.fork()):
            break
        os.close(*descriptors)
        requests.send(b"%d" % pid)
        requests.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    requests.close()
    for stream in (1, 2):
        os.dup2(*descriptors, stream)
    os.close(*descriptors)
    folder, sys.argv[1:], env = json.loads(request)
    os.chdir(folder)
    sys.path.insert(0, folder)
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    serve()
    runpy.run_module("archdiff", run_name="__main__", alter_sys=True)
