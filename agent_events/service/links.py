"""The signed URLs of files. Each names a stored file, and says with which name and type to serve it."""

import hmac
import re
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from agent_events.core.json import whole_characters
from agent_events.core.scope import EVERYONE, Scope
from agent_events.storage.files.rows import file_id

ROUTE = "/files"
_ID_PREFIX = "file_"
_DOWNLOAD = re.compile(rf"{ROUTE}/{_ID_PREFIX}([0-9a-f]{{64}})")
_URL = re.compile(rf"[^?#]*{_DOWNLOAD.pattern}(?:\?([^#]*))?(?:#.*)?")
_LABEL_CHARACTERS = 255
_PERIODS = 4
"""How many times in their lifetime URLs are renewed. In between they stay alike, for browsers' caches."""


def is_download(route: str) -> bool:
    return _DOWNLOAD.fullmatch(route) is not None


class Link(NamedTuple):
    key: str
    """The file's id, or its digest for a caller who reaches every owner's threads."""
    name: str = ""
    type: str = ""
    expires: str = ""
    signature: str = ""

    @classmethod
    def read(cls, url: str) -> "Link | None":
        """Reads a URL of our form, whatever its host, since a server may have several names."""
        if (found := _URL.fullmatch(url)) is None:
            return None
        query = dict(parse_qsl(found[2] or ""))
        return cls(found[1], *(query.get(name, "") for name in cls._fields[1:]))

    @property
    def file_id(self) -> str:
        return _ID_PREFIX + self.key

    @property
    def seconds_left(self) -> int:
        """Is valid only once the signature has been checked."""
        return int(self.expires) - int(time.time())


class Signer(NamedTuple):
    """Makes and checks links. Two signers that are equal make the same URLs."""

    secret: bytes
    base_url: str
    owner: Scope
    """Whose files it makes links to."""
    lifetime: int
    expires: int

    @classmethod
    def for_now(cls, secret: bytes, base_url: str, owner: Scope, lifetime: int) -> "Signer":
        period = max(lifetime // _PERIODS, 1)
        return cls(secret, base_url, owner, lifetime, (int(time.time()) // period + 1) * period + lifetime)

    def renewed(self) -> "Signer":
        return self.for_now(self.secret, self.base_url, self.owner, self.lifetime)

    def link(self, digest: str, name: str | None, media_type: str | None) -> Link:
        key = digest if self.owner is EVERYONE else file_id(self.owner, digest)
        labels = (whole_characters(label or "")[:_LABEL_CHARACTERS] for label in (name, media_type))
        link = Link(key, *labels)._replace(expires=str(self.expires))
        return link._replace(signature=self._signature(link))

    def url(self, link: Link) -> str:
        query = {name: value for name, value in link._asdict().items() if value and name != "key"}
        return f"{self.base_url}{ROUTE}/{link.file_id}?{urlencode(query, quote_via=quote)}"

    def own_link(self, url: str) -> Link | None:
        """Reads a URL that we signed or that names this server, and not one of another like ours."""
        link = Link.read(url)
        return (
            link if link and (self.has_signed(link) or url.startswith(("/", self.base_url + ROUTE))) else None
        )

    def has_signed(self, link: Link) -> bool:
        return hmac.compare_digest(ascii(link.signature), ascii(self._signature(link)))

    def _signature(self, link: Link) -> str:
        signed = ascii([link.key, link.name, link.type, link.expires])
        return hmac.new(self.secret, signed.encode(), "sha256").hexdigest()
