"""Answers as WinRM does to a client that opens a shell and closes it. It takes Basic logins alone."""

import base64
import re
import ssl
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from encamp.clusters.authority import Authority

ANSWER = """<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope"
  xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing" xmlns:w="http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd">
<s:Header><a:RelatesTo>{}</a:RelatesTo></s:Header><s:Body><w:Selector Name="ShellId">1</w:Selector></s:Body>
</s:Envelope>"""


@contextmanager
def winrm_server(accepts, address=("127.0.0.1", 0)):
    """Gives its port, and the list of the actions that it has carried out. `accepts` judges `USER:PASSWORD`."""
    actions = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            scheme, _, login = self.headers.get("Authorization", "").partition(" ")
            if scheme == "Basic" and accepts(base64.b64decode(login).decode()):
                actions.append(re.search(r"/(\w+)</a:Action>", body)[1])
                status, answer = 200, ANSWER.format(re.search("<a:MessageID>(.*?)<", body)[1]).encode()
            else:
                status, answer = 401, b""
            self.send_response(status)
            self.send_header("WWW-Authenticate", 'Basic realm="WSMAN"')
            self.send_header("Content-Length", len(answer))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    authority, tls = Authority.new("windows"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:
        print(authority.certificate, authority.key, file=file, sep="\n", flush=True)
        tls.load_cert_chain(file.name)
    with ThreadingHTTPServer(address, Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port, actions
        finally:
            server.shutdown()
