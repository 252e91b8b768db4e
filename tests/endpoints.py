"""A mock of an OpenAI-compatible server, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-not-a-real-key"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def choice(content, finish_reason="stop"):
    return {"message": {"content": content}, "finish_reason": finish_reason}


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def endpoint(answer, retry_after_ms=1, error=KEY):
    """`answer` gives a reply, a choice, embeddings or a status, from a number and a request."""
    requests, lock = [], threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                requests.append(request | {"path": self.path, "headers": self.headers})
                number = len(requests)
            reply = answer(number, request)
            reply = choice(reply) if isinstance(reply, str) else reply
            is_status = isinstance(reply, int)
            self.send_response(reply if is_status else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", str(retry_after_ms))
            self.end_headers()
            body = {"data": reply} if isinstance(reply, list) else {"choices": [reply]}
            self.wfile.write(json.dumps({"error": error} if is_status else body).encode())

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
