"""A stand-in for W&B's server, on loopback, that the real client can log to.

`python -m tests.support.wandb_server FOLDER [--port N]` prints the variables that log a shell in
to it. For each run it keeps `FOLDER/ID/run.json`, `history.jsonl` and the uploaded `files/`.
"""

import argparse
import gzip
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

KEY = "0" * 40
ENTITY = "stand-in"
QUIET = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
}
"""With these the client has no cause to ask any other host, such as a cloud's metadata service."""


@dataclass
class Run:
    about: dict = field(default_factory=dict)
    streams: dict[str, dict[int, str]] = field(default_factory=dict)
    """The lines of each streamed file, by number. A line that is sent again replaces itself."""
    files: dict[str, bytes] = field(default_factory=dict)

    def lines(self, name):
        return [line for _, line in sorted(self.streams.get(f"wandb-{name}", {}).items())]

    @property
    def history(self):
        return [json.loads(line) for line in self.lines("history.jsonl")]


class Server(ThreadingHTTPServer):
    def __init__(self, folder=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder, self.runs, self.lock = folder, {}, threading.Lock()
        self.refuses = lambda request: False
        """Given a request's path and text. While it is true, the connection is dropped."""

    @property
    def environment(self):
        """What points the client here. The key is apart, so that a test can be logged out."""
        metadata = {"WANDB__STATS_COREWEAVE_METADATA_BASE_URL": self.url}
        return {"WANDB_BASE_URL": self.url, **metadata, **QUIET}

    def graphql(self, query, given):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)
        answer = getattr(self, f"_{operation and operation[1]}", None)
        viewer = {"id": "1", "entity": ENTITY, "username": ENTITY, "flags": "{}"}
        return answer(given) if answer else {"viewer": viewer, "serverInfo": {"features": []}}

    def stream(self, name, body):
        run = self.runs[name]
        for file, chunk in body.get("files", {}).items():
            run.streams.setdefault(file, {}).update(enumerate(chunk["content"], chunk["offset"]))
        run.about |= {key: body[key] for key in ("exitcode", "preempting") if key in body}
        self._dump(name)

    def upload(self, name, file, content):
        self.runs[name].files[file] = content
        if self.folder and ".." not in Path(file).parts:
            (path := self.folder / name / "files" / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def _UpsertBucket(self, given):
        name = given.get("name") or given["id"]
        about = self.runs.setdefault(name, Run()).about
        about |= {key: value for key, value in given.items() if value is not None}
        self._dump(name)
        project = {"id": "1", "name": about["project"], "entity": {"id": "1", "name": ENTITY}}
        bucket = {"id": name, "name": name, "displayName": about.get("displayName")}
        return {"upsertBucket": {"bucket": bucket | {"project": project}}}

    def _RunResumeStatus(self, given):
        if (run := self.runs.get(given["name"])) is None:
            return {"model": {"bucket": None}}
        run.about.pop("exitcode", None), run.about.pop("preempting", None)
        history = run.lines("history.jsonl")
        bucket = {
            "id": given["name"], "name": given["name"], "config": run.about.get("config", "{}"),
            "summaryMetrics": ["{}", *run.lines("summary.json")][-1], "tags": [],
            "historyLineCount": len(history), "historyTail": json.dumps(history[-1:]),
            "logLineCount": 0, "eventsLineCount": len(run.lines("events.jsonl")),
            "eventsTail": "[]", "wandbConfig": '{"t": 1}',
        }  # fmt: skip
        return {"model": {"bucket": bucket}}

    def _CreateRunFiles(self, given):
        place = f"{self.url}/upload/{given['run']}"
        files = [{"name": x, "uploadUrl": f"{place}/{quote(x)}"} for x in given["files"]]
        return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}

    def _RunStoppedStatus(self, given):
        return {"project": {"run": {"stopped": False}}}

    def _dump(self, name):
        if self.folder:
            run, folder = self.runs[name], self.folder / name
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "run.json").write_text(json.dumps(run.about, indent=2))
            (folder / "history.jsonl").write_text(
                "".join(f"{json.dumps(x)}\n" for x in run.history)
            )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if server.refuses(self.path + body.decode(errors="replace")):
            return
        parts, answer = unquote(self.path).split("/"), {}
        with server.lock:
            if parts[1] == "graphql":
                asked = json.loads(body)
                answer = {"data": server.graphql(asked["query"], asked.get("variables"))}
            elif parts[1] == "upload":
                server.upload(parts[2], "/".join(parts[3:]), body)
            elif parts[-1] == "file_stream":
                server.stream(parts[-2], json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=0)
    with Server(**vars(parser.parse_args())) as server:
        variables = server.environment | {"WANDB_API_KEY": KEY}
        print("export", *(f"{name}={value}" for name, value in variables.items()), flush=True)
        server.serve_forever()
