"""All that a state holds, as one transaction sees it."""

from npucli.store.blocks import Blocks
from npucli.store.contents import Contents
from npucli.store.database import Database
from npucli.store.documents import Documents
from npucli.store.due import Queue
from npucli.store.journal import Journal
from npucli.store.nodes import Nodes


class Tables:
    def __init__(self, database: Database, original: "Tables | None" = None) -> None:
        """With `original` these are a draft: they start as it is, and write nothing to the file.

        A draft copies only what it changes. It serves a forecast, and a read that must catch up
        on a file that it cannot write.
        """
        connection = database.connection
        self.database = database
        self.is_draft = original is not None
        self.documents: Documents = Documents(database, original.documents if original else None)
        self.nodes: Nodes = Nodes(connection, original.nodes if original else None)
        self.journal: Journal = Journal(connection, original.journal if original else None)
        self.queue: Queue = original.queue.copy() if original else Queue(connection)
        self.contents = Contents(connection, is_draft=self.is_draft)

    def blocks(self, node: int) -> Blocks:
        return Blocks(self.database.connection, node, is_draft=self.is_draft)

    def save(self) -> None:
        assert not self.is_draft
        for table in (self.documents, self.nodes, self.journal, self.queue):
            table.save()
