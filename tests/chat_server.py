"""A stand-in for an OpenAI-compatible server, on the loopback address. conftest.py has it as `chat_server`."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, finish_reason="stop", **choice):
    """The body of a chat completion, as a server or a Batch output file has it."""
    choice |= {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": len((text or "").split())}}


def prompt_of(request):
    """The first message of a request."""
    return request["messages"][0]["content"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer is None:
            return
        status, body, headers = 200, completion(answer) if isinstance(answer, str) else answer, {}
        if isinstance(answer, tuple):
            status, body = answer[0], {"error": {"message": answer[1]}}
            headers = answer[2] if len(answer) > 2 else {"Retry-After-Ms": 1}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):  # The client has timed out, or was killed.
            self.send_response(status)
            for header in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(monkeypatch):
    """Set `answer` to a function of a request's body. `requests` lists the bodies so far.

    The function returns a reply's text; a body, as a dict or bytes; (status, message) or (status, message, headers);
    or None to hang up. Without headers, an error asks to be tried again in a millisecond.
    """
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()
