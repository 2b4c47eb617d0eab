"""Small typed records, by node and key: read whole, changed in place, and saved if they differ."""

from typing import Any, TypeVar

import msgspec

from npucli.store.database import Database, damaged

T = TypeVar("T")
Place = tuple[int, str]

# In place of a node's number, for what belongs to no node.
WORLD = -1


class Documents:
    """The documents as one transaction sees them. Each is read when first asked for."""

    def __init__(self, database: Database, original: "Documents | None" = None) -> None:
        """With `original`, these are copies of its documents, to change and throw away."""
        self._database = database
        self._original = original
        # None is a document that does not exist.
        self._stored: dict[Place, bytes | None] = {}
        self._loaded: dict[Place, Any] = {}
        self._constants: dict[Place, Any] = original._constants if original is not None else {}

    def __len__(self) -> int:
        """How many are loaded."""
        return len(self._loaded)

    def _body(self, place: Place) -> bytes | None:
        if place not in self._stored:
            if self._original is not None:
                self._stored[place] = self._original._present_body(place)
            else:
                query = "SELECT CAST(body AS BLOB) FROM documents WHERE node = ? AND key = ?"
                row = self._database.connection.execute(query, place).fetchone()
                self._stored[place] = row[0] if row else None
        return self._stored[place]

    def _present_body(self, place: Place) -> bytes | None:
        if place not in self._loaded:
            return self._body(place)
        document = self._loaded[place]
        return None if document is None else msgspec.json.encode(document)

    def _decode(self, place: Place, body: bytes | None, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body or b"{}", type=kind)
        except ValueError as error:
            raise damaged(self._database.path, f"its {place[1]} record: {error}") from None

    def has(self, node: int, key: str) -> bool:
        place = node, key
        return (self._loaded[place] if place in self._loaded else self._body(place)) is not None

    def get(self, node: int, key: str, kind: type[T]) -> T:
        """A document. One that was never stored has the defaults of its type."""
        place = node, key
        if (document := self._loaded.get(place)) is None:
            body = None if place in self._loaded else self._body(place)
            document = self._loaded[place] = self._decode(place, body, kind)
        return document

    def constant(self, node: int, key: str, kind: type[T]) -> T:
        """A document that never changes, so that saving need not look at it."""
        place = node, key
        if place not in self._constants:
            self._constants[place] = self._decode(place, self._present_body(place), kind)
        return self._constants[place]

    def keys(self, node: int, prefix: str) -> set[str]:
        query = "SELECT key FROM documents WHERE node = ? AND key >= ? AND key < ?"
        if self._original is not None:
            keys = self._original.keys(node, prefix)
        else:
            rows = self._database.connection.execute(query, (node, prefix, f"{prefix}\U0010ffff"))
            keys = {key for (key,) in rows}
        for (owner, key), document in self._loaded.items():
            if owner == node and key.startswith(prefix):
                (keys.discard if document is None else keys.add)(key)
        return keys

    def put(self, node: int, key: str, document: object) -> None:
        self._loaded[node, key] = document

    def remove(self, node: int, key: str) -> None:
        self._loaded[node, key] = None

    def save(self) -> None:
        execute = self._database.connection.execute
        for place in self._loaded:
            body = self._present_body(place)
            if body == self._stored.get(place, b""):
                continue
            if body is None:
                execute("DELETE FROM documents WHERE node = ? AND key = ?", place)
            else:
                execute(
                    "INSERT INTO documents VALUES (?, ?, ?)"
                    " ON CONFLICT (node, key) DO UPDATE SET body = excluded.body",
                    (*place, body.decode()),
                )
            self._stored[place] = body
