"""Entra's credentials. Azurite checks a token's audience, issuer and lifetime, and no role."""

import pytest

from harness.feed import Feed, changes, created

pytestmark = pytest.mark.on("azurite-entra")


@pytest.fixture
def serve_with_entra(azurite_with_entra, serve):
    def start(**options):
        return serve(connection_string_env=None, endpoint=azurite_with_entra.blob_endpoint, **options)

    return start


@pytest.mark.parametrize("credential", ["managed_identity", "workload_identity", "client_secret"])
def test_the_credential_in_the_environment_is_used(entra, bucket, serve_with_entra, credential):
    bucket.env |= entra.env(credential)
    service = serve_with_entra()
    feed = Feed(service)

    bucket.put("in/a.csv")

    assert changes(feed.take(1)) == created(["in/a.csv"])
    service.wait_for_acknowledgements()
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}
    assert "Entra" in service.check()["ok"]["credentials"]


def test_a_wrong_secret_is_reported_without_being_shown(entra, bucket, serve_with_entra):
    bucket.env |= entra.env("client_secret") | {"AZURE_CLIENT_SECRET": "wrong-dummy-secret"}
    service = serve_with_entra(wait_for_listing=False)

    cause = service.wait_for_trouble()
    checks = service.check(status=1)

    assert "The secret is not valid" in checks["failed"]["credentials"]
    assert "wrong-dummy-secret" not in f"{cause} {checks} {service.log()}"
