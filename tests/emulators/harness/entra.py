"""Microsoft Entra's token endpoints, and the certificate that they and Azurite need before an SDK will use them."""

import base64
import json
import ssl
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl

import trustme

from harness.loopback import Loopback, reply

TENANT = "dummy-tenant"
SECRET = "dummy-entra-secret"


@contextmanager
def serve(folder: Path):
    with Entra(folder) as entra:
        yield entra


class Entra(Loopback):
    def __init__(self, folder: Path):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        self.authority, self.certificate, self.key = (folder / f"{name}.pem" for name in ("ca", "certificate", "key"))
        authority.cert_pem.write_to_path(self.authority)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)
        self._assertion = folder / "federated-token"
        self._assertion.write_text(SECRET)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issued.configure_cert(tls)
        super().__init__(tls)

    def env(self, credential: str) -> dict[str, str]:
        """The variables that Azure, or an operator, sets for this kind of credential."""
        application = {"AZURE_AUTHORITY_HOST": self.url, "AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": "dummy-client"}
        return {"SSL_CERT_FILE": str(self.authority)} | {
            "managed_identity": {"IDENTITY_ENDPOINT": f"{self.url}/app-service", "IDENTITY_HEADER": SECRET},
            "client_secret": application | {"AZURE_CLIENT_SECRET": SECRET},
            "workload_identity": application | {"AZURE_FEDERATED_TOKEN_FILE": str(self._assertion)},
        }[credential]

    def answer(self, call):
        form, now = dict(parse_qsl(call.body.decode())), int(time.time())
        proof = form.get("client_secret") or form.get("client_assertion") or call.headers.get("x-identity-header")
        if proof != SECRET or call.path not in ("/app-service", f"/{TENANT}/oauth2/v2.0/token"):
            return reply(401, {"error": "invalid_client", "error_description": "The secret is not valid."})
        resource = call.query.get("resource") or form["scope"].removesuffix("/.default")
        claims = {"aud": resource, "iss": f"https://sts.windows.net/{TENANT}/", "iat": now, "nbf": now - 60}
        parts = [{"alg": "none", "typ": "JWT"}, claims | {"exp": now + 3600}]
        token = "".join(
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
        )
        lifetime = {"expires_on": str(now + 3600), "expires_in": 3600, "ext_expires_in": 3600}
        return reply(200, {"access_token": token, "token_type": "Bearer", "resource": resource, **lifetime})


def audience(authorization: str) -> str:
    """Whom the token in this header is for."""
    return json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))["aud"]
