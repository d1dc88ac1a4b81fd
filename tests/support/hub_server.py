"""A stand-in for Hugging Face's hub on loopback, which serves folders as repositories."""

import contextlib
import functools
import hashlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@contextlib.contextmanager
def serving(repositories):
    """Serve `{"owner/name": folder}`. Gives the address, and a list of the files that are sent."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            asked = re.fullmatch(r"(/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
            if not asked or asked[2] not in repositories:
                return self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
            folder = repositories[asked[2]]
            paths = sorted(x for x in folder.rglob("*") if x.is_file())
            files = {x.relative_to(folder).as_posix(): x.read_bytes() for x in paths}
            commit = sha(repr(files).encode())
            if asked[4] not in (None, "main", commit):
                return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
            if asked[3] == "resolve":
                sent.extend([asked[5]] * (self.command == "GET"))
                headers = {"X-Repo-Commit": commit, "ETag": f'"{sha(files[asked[5]])}"'}
                return self.answer(200, files[asked[5]], headers)
            tree = [
                {"type": "file", "path": name, "size": len(x), "oid": sha(x)}
                for name, x in files.items()
            ]
            info = {"id": asked[2], "sha": commit, "siblings": [{"rfilename": x} for x in files]}
            self.answer(200, json.dumps(tree if asked[3] == "tree" else info).encode(), {})

        do_HEAD = do_GET

        def answer(self, status, body, headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()


def only_loopback(look_up, host, *rest, **more):
    assert host == "127.0.0.1", f"the client tried to reach {host}"
    return look_up(host, *rest, **more)


def sha(content):
    return hashlib.sha1(content).hexdigest()


@contextlib.contextmanager
def as_the_hub(repositories, cache, monkeypatch):
    """Point this process's client at a stand-in, with a cache of its own and no token."""
    import huggingface_hub

    with serving(repositories) as (address, sent), monkeypatch.context() as patch:
        own = {"endpoint": address, "cache_dir": cache, "token": False}
        download = functools.partial(huggingface_hub.snapshot_download, **own)
        patch.setattr(huggingface_hub, "snapshot_download", download)
        patch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        patch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(socket, "getaddrinfo", functools.partial(only_loopback, socket.getaddrinfo))
        patch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()  # it may hold a connection to the real hub
        yield sent
