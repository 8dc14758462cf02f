"""Enough of the Hugging Face Hub, on this computer, to upload a model and download it again."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.files, self.private = f"http://127.0.0.1:{self.server_port}", {}, {}


def sha(value):
    return hashlib.sha1(repr(value).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        parts = urlsplit(self.path).path.split("/")
        if self.headers["Authorization"] != "Bearer right":
            return self.reply({"error": "Invalid token"}, 401)
        if parts[2] == "repos":
            asked = json.loads(body)
            name = f"{asked.get('organization') or 'me'}/{asked['name']}"
            hub.files.setdefault(name, {})
            hub.private.setdefault(name, bool(asked.get("private") or asked.get("visibility") == "private"))
            return self.reply({"url": f"{hub.url}/{name}"})
        if "preupload" in parts:
            modes = [
                {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in json.loads(body)["files"]
            ]
            return self.reply({"files": modes})
        if "commit" in parts:
            files = hub.files[name := "/".join(parts[3:5])]
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            return self.reply({"commitUrl": f"{hub.url}/{name}/commit/{sha(files)}", "commitOid": sha(files)})
        return self.reply({})

    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).split("/")[1:]
        name = "/".join(parts[2:4] if parts[0] == "api" else parts[:2])
        if (files := self.server.files.get(name)) is None:
            return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        if "tree" in parts:
            return self.reply([{"type": "file", "path": p, "size": len(c), "oid": sha(c)} for p, c in files.items()])
        if parts[0] == "api":
            return self.reply({"id": name, "sha": sha(files), "siblings": [{"rfilename": path} for path in files]})
        if (content := files.get("/".join(parts[4:]))) is None:
            return self.reply({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha(files)})
        return self.reply(content, 200, {"X-Repo-Commit": sha(files), "ETag": f'"{sha(content)}"'})

    do_HEAD = do_GET

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *arguments):
        pass
