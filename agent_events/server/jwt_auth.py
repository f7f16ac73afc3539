"""Sign-in by a JWT that an issuer has signed, such as an OpenID Connect provider's."""

import asyncio
import math
import time
from typing import Any

import jwt
from starlette.exceptions import HTTPException
from starlette.requests import Request
from yarl import URL

from agent_events.core.addresses import is_this_machine
from agent_events.core.logs import logger
from agent_events.http.client import HttpClient
from agent_events.service.caller import Caller

# Only public keys: with a shared secret's algorithm, anyone who has the JWKS could sign.
_ALGORITHMS = [*(kind + bits for kind in ("RS", "PS", "ES") for bits in ("256", "384", "512")), "EdDSA"]
_SECONDS_TO_KEEP_KEYS = 300
"""How long a key that the issuer has withdrawn may still be trusted."""
_SECONDS_BETWEEN_FETCHES = 1
_CLOCK_SKEW_SECONDS = 5


class JwtAuth:
    """An authentication hook that takes a bearer token which `issuer` signed for `audience`.

    The keys come from `keys_url`, or else from where the issuer's OpenID configuration says. A claim's name
    may be a path with dots. `operator_claim` is `NAME=VALUE`, or a name whose value must be true. The agent
    finds all the claims as `run.context`.
    """

    def __init__(
        self,
        issuer: str,
        *,
        audience: str,
        keys_url: str | None = None,
        owner_claim: str = "sub",
        org_claim: str | None = None,
        operator_claim: str | None = None,
    ) -> None:
        if not audience:
            raise ValueError("Name the audience (--jwt-audience), or any of the issuer's tokens would do.")
        _check_secure(keys_url or issuer)
        self._issuer = issuer
        self._audience = audience
        self._keys_url = keys_url
        self._owner_claim = owner_claim
        self._org_claim = org_claim
        self._operator_claim = operator_claim
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def __call__(self, request: Request) -> Caller | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            if scheme.lower() != "bearer" or not (key := await self._key_of(token := token.strip())):
                return None
            claims = jwt.decode(
                token,
                key.key,
                _ALGORITHMS,
                {"require": ["exp"]},
                audience=self._audience,
                issuer=self._issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except (jwt.PyJWTError, TypeError) as error:  # the latter for a key of another algorithm
            logger.info("A token was refused: %s", type(error).__name__)
            return None
        return self._caller(claims)

    def _caller(self, claims: dict[str, Any]) -> Caller | None:
        """Returns None if the token lacks its owner, or an organisation where those are asked for."""
        owner, org = _name(claims, self._owner_claim), self._org_claim and _name(claims, self._org_claim)
        if not owner or (self._org_claim and not org):
            return None
        name, has_value, value = (self._operator_claim or "").partition("=")
        held = _claim(claims, name) if name else None
        listed = held.split() if isinstance(held, str) else held if isinstance(held, list) else ()
        return Caller(owner, claims, is_operator=value in listed if has_value else held is True, org=org)

    async def _key_of(self, token: str) -> jwt.PyJWK | None:
        header = jwt.get_unverified_header(token)
        if header.get("alg") not in _ALGORITHMS:
            return None
        key_id = header.get("kid")
        if key_id not in self._keys or time.monotonic() - self._fetched_at > _SECONDS_TO_KEEP_KEYS:
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch_keys())
            await asyncio.shield(self._fetching)
        if not self._keys:
            raise HTTPException(503, "The issuer's keys cannot be fetched.", {"retry-after": "5"})
        return self._keys.get(key_id)

    async def _fetch_keys(self) -> None:
        """Fetches the keys anew. While the issuer is away, the ones that we have stay in use."""
        # Anyone can send an unknown key's id, so those requests share one fetch a second.
        await asyncio.sleep(max(0, self._fetched_at + _SECONDS_BETWEEN_FETCHES - time.monotonic()))
        try:
            discovery = f"{self._issuer.rstrip('/')}/.well-known/openid-configuration"
            keys = jwt.PyJWKSet.from_dict(
                await _get(self._keys_url or (await _get(discovery))["jwks_uri"])
            ).keys
            self._keys = {key.key_id: key for key in keys if key.public_key_use in ("sig", None)}
            if len(self._keys) == 1:  # then a token need not name it
                self._keys[None] = next(iter(self._keys.values()))
        except Exception as error:
            logger.error("The keys of %s cannot be fetched: %r", self._issuer, error)
        self._fetched_at = time.monotonic()


async def _get(url: str) -> dict[str, Any]:
    _check_secure(url)
    http = HttpClient(url, timeout=10)
    try:
        return await http.json("GET", http.url)
    finally:
        await http.aclose()


def _check_secure(url: str) -> None:
    parsed = URL(url)
    if not (parsed.scheme == "https" or (parsed.scheme == "http" and is_this_machine(parsed.host or ""))):
        raise ValueError("An issuer's keys must come over https, unless it is on this machine.")


def _claim(claims: Any, path: str) -> Any:
    if path in claims:  # a claim's own name may be a URL, with dots
        return claims[path]
    for name in path.split("."):
        claims = claims.get(name) if isinstance(claims, dict) else None
    return claims


def _name(claims: dict[str, Any], path: str) -> str | None:
    value = _claim(claims, path)
    return str(value) if type(value) in (str, int) else None
