"""A certificate authority made for one server, with certificates for it and for a client."""

from pathlib import Path

from testbed import server
from testbed.programs import programs
from testbed.server import HOST


def issue(folder: Path) -> None:
    """Write `ca`, `server`, `client` and `other`, an unrelated authority, as `.crt` and `.key`.

    The server's certificate names its address, and not `localhost`.
    """
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    authority = ["-addext", "basicConstraints=critical,CA:TRUE", "-addext", "keyUsage=keyCertSign"]
    for name, options in {
        "ca": authority,
        "other": authority,
        "server": [*signed, "-addext", f"subjectAltName=IP:{HOST}"],
        "client": signed,
    }.items():
        server.initialize(
            [
                *(programs("postgresql") / "openssl", "req", "-x509", "-config", "/dev/null"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"),
                *("-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"),
                *options,
            ],
            folder,
        )
