"""A certificate for loopback servers, made for one test run."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Certificate:
    file: Path
    key: Path

    @classmethod
    def make(cls, folder):
        made = cls(folder / "certificate.pem", folder / "key.pem")
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=loopback"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-out", made.file, "-keyout", made.key]
        subprocess.run(
            ["openssl", *request.split(), *names, *files], check=True, capture_output=True
        )
        return made

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.file, self.key)
        return context
