"""Sign-in against an issuer on loopback, with real keys."""

import time

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from agent_events.server import JwtAuth, jwt_auth
from agent_events.server.process.settings import ServeSettings
from tests.support.model import serving_model
from tests.support.threads import run_input


class Issuer:
    def __init__(self):
        self.fetches, self.is_down = 0, False
        self.rotate("first")

    def rotate(self, key_id):
        self.key_id, self.key = key_id, ec.generate_private_key(ec.SECP256R1())

    def token(self, *, key=None, algorithm="ES256", **changes):
        claims = {
            "iss": self.url,
            "aud": "chat",
            "sub": "ann",
            "exp": time.time() + 60,
            "firm": {"id": "acme"},
        }
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        return jwt.encode(claims, self.key if key is None else key, algorithm, {"kid": self.key_id})

    async def answer(self, request):
        if self.is_down:
            return web.Response(status=500)
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"jwks_uri": f"{self.url}/keys"})
        self.fetches += 1
        key = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        return web.json_response({"keys": [key | {"kid": self.key_id}]})


@pytest.fixture
async def issuer(monkeypatch):
    monkeypatch.setattr(jwt_auth, "_SECONDS_BETWEEN_FETCHES", 0)
    issuer = Issuer()
    async with serving_model(issuer.answer) as server:
        issuer.url = server.url
        yield issuer


@pytest.fixture
async def ask(serve, issuer):
    """Serves with the flags that an operator would give, and asks for a page with a token."""
    flags = {
        "authenticate": issuer.url,
        "audience": "chat",
        "org_claim": "firm.id",
        "operator_claim": "roles=admin",
    }
    hook = ServeSettings.from_flags(flags).app_arguments()["authenticate"]
    http = await serve(lambda run: f"{run.owner} of {run.org} for {run.context['aud']}", authenticate=hook)

    async def ask(token, path="/ag-ui/threads", body=None):
        return await http.request(
            "POST" if body else "GET", path, json=body, headers={"authorization": f"Bearer {token}"}
        )

    return ask


async def test_the_claims_name_the_owner_the_organisation_and_operators(issuer, ask):
    assert "ann of acme for chat" in (await ask(issuer.token(), "/ag-ui", run_input())).text
    for roles, status in (
        (None, 403),
        (["administrator"], 403),
        (["user", "admin"], 200),
        ("user admin", 200),
    ):
        assert (await ask(issuer.token(roles=roles), "/console")).status_code == status
    assert issuer.fetches == 1


async def test_a_token_that_is_not_good_gets_401(issuer, ask):
    bad = {
        "expired": issuer.token(exp=time.time() - 60),
        "endless": issuer.token(exp=None),
        "unsigned": issuer.token(key="", algorithm="none"),
        "signed with a shared secret": issuer.token(key="s" * 32, algorithm="HS256"),
        "signed by another": issuer.token(key=ec.generate_private_key(ec.SECP256R1())),
        "for another audience": issuer.token(aud="mail"),
        "for no audience": issuer.token(aud=None),
        "of another issuer": issuer.token(iss="https://example.com"),
        "with no owner": issuer.token(sub=None),
        "with no organisation": issuer.token(firm=None),
        "no token": "a.b.c",
    }
    assert {why: (await ask(token)).status_code for why, token in bad.items()} == dict.fromkeys(bad, 401)


async def test_keys_rotate_and_outlast_an_outage_of_the_issuer(issuer, ask, monkeypatch):
    issuer.is_down = True
    assert (await ask(old := issuer.token())).status_code == 503
    issuer.is_down = False
    assert (await ask(old)).status_code == 200
    issuer.rotate("second")
    assert (await ask(issuer.token())).status_code == 200
    assert (await ask(old)).status_code == 401
    issuer.is_down = True
    monkeypatch.setattr(jwt_auth, "_SECONDS_TO_KEEP_KEYS", 0)
    assert (await ask(issuer.token())).status_code == 200


def test_the_audience_and_https_are_required():
    with pytest.raises(ValueError, match="--jwt-audience"):
        ServeSettings.from_flags({"authenticate": "https://example.com"}).app_arguments()
    with pytest.raises(ValueError, match="https"):
        JwtAuth("http://example.com", audience="chat")
