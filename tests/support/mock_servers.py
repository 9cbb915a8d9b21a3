"""A Debian mirror in a folder, and a server on this machine that can be told to fail."""

import contextlib
import gzip
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pysequoia

LIST = "main/binary-s390x/Packages.gz"


def tar(members):
    """Bytes are a file's, and a string is a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def deb(members):
    parts = {"debian-binary": b"2.0\n", "control.tar.gz": tar({}), "data.tar.gz": tar(members)}
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in parts.items()
    )


def new_key(folder):
    key = pysequoia.Tsk.generate("Mirror <mirror@example.org>")
    folder.mkdir(exist_ok=True)
    (folder / "key.gpg").write_bytes(bytes(key.extract_certificate()))
    return key


def publish(folder, key, packages, suite="forky", heading="", version="2"):
    """`packages` has each one's further fields. A name may bring its own version, as in app=3."""
    lists = (folder / "dists" / suite / LIST).parent
    (lists / "by-hash/SHA256").mkdir(parents=True, exist_ok=True)
    (folder / "pool").mkdir(exist_ok=True)
    stanzas = []
    for named, fields in {**packages, "debian-archive-keyring": ""}.items():
        name, _, own = named.partition("=")
        keyring = {f"./usr/share/keyrings/{name}.gpg": bytes(key.extract_certificate())}
        data, path = deb({f"./usr/lib/{name}": name.encode(), **keyring}), f"pool/{name}_{own or version}_{suite}.deb"
        (folder / path).write_bytes(data)
        file = f"Filename: {path}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}"
        stanzas.append(f"Package: {name}\nVersion: {own or version}\n{fields or 'Section: misc'}\n{file}\n")
    listed = gzip.compress("\n".join(stanzas).encode())
    checksum = hashlib.sha256(listed).hexdigest()
    for name in ("Packages.gz", f"by-hash/SHA256/{checksum}"):
        (lists / name).write_bytes(listed)
    release = f"{heading or f'Codename: {suite}'}\nSHA256:\n {checksum} {len(listed)} {LIST}\n"
    signed = pysequoia.sign(key.signer(), release.encode(), mode=pysequoia.SignatureMode.CLEAR)
    (folder / "dists" / suite / "InRelease").write_bytes(signed)


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self)
        if (answer := self.server.answer(self.path)) is None:
            return super().do_GET()
        self.send_response(answer[0])
        for name, value in {"Content-Length": "0", **answer[1]}.items():
            self.send_header(name, value)
        return self.end_headers()

    def log_message(self, *unused):
        pass


@contextlib.contextmanager
def serving(folder, tls=None):
    """`server.answer` may give a status and headers for a path, in place of the file."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.asked, server.answer = [], lambda path: None
        server.address = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
