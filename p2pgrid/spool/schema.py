"""The spool's tables."""

from p2pgrid import database
from p2pgrid.spool.chunks import State

FORMAT = database.Format(
    kind="spool",
    application_id=int.from_bytes(b"p2gS"),
    version=1,
    schema=(
        # next_seq is the end of a stream's chunks. A slot of `recent` from before it is free.
        "CREATE TABLE streams (stream BLOB PRIMARY KEY, next_seq INTEGER NOT NULL)",
        """CREATE TABLE recent (
            slot INTEGER PRIMARY KEY, stream BLOB NOT NULL, first_seq INTEGER NOT NULL,
            state INTEGER NOT NULL, rows BLOB NOT NULL)""",
        """CREATE TABLE chunks (
            id INTEGER PRIMARY KEY, stream BLOB NOT NULL,
            first_seq INTEGER NOT NULL, end_seq INTEGER NOT NULL, next_to_send INTEGER NOT NULL,
            state INTEGER NOT NULL, first_us INTEGER NOT NULL, last_us INTEGER NOT NULL,
            step INTEGER NOT NULL, size_bytes INTEGER NOT NULL,
            is_digest INTEGER NOT NULL, rows BLOB NOT NULL)""",
        "CREATE INDEX chunks_by_time ON chunks (last_us, first_us)",
        "CREATE INDEX chunks_by_state ON chunks (state, stream, first_seq)",
        f"CREATE INDEX chunks_waiting ON chunks (id) WHERE state = {State.WAITING}",
        f"CREATE INDEX chunks_to_average ON chunks (last_us) WHERE state = {State.TO_AVERAGE}",
        f"CREATE INDEX chunks_averaged ON chunks (last_us) WHERE state = {State.AVERAGED}",
        # Readings that wait for a trusted time. Theirs count from the start of that boot, and
        # guess_us is what the system clock would have added.
        """CREATE TABLE undated (
            id INTEGER PRIMARY KEY, stream BLOB NOT NULL, boot TEXT NOT NULL,
            guess_us INTEGER NOT NULL, count INTEGER NOT NULL, rows BLOB NOT NULL)""",
        """CREATE TABLE results (
            basis BLOB NOT NULL, start_us INTEGER NOT NULL, rank BLOB NOT NULL,
            delivered INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (start_us, basis))""",
        "CREATE INDEX results_by_state ON results (delivered, start_us)",
        # On a static node, mobile nodes' points. On a mobile node, the last that it handed over.
        """CREATE TABLE guests (
            node TEXT NOT NULL, basis BLOB NOT NULL, from_us INTEGER NOT NULL,
            first_us INTEGER NOT NULL, last_us INTEGER NOT NULL, rows BLOB NOT NULL,
            PRIMARY KEY (node, basis, from_us))""",
        "CREATE INDEX guests_by_time ON guests (last_us)",
        """CREATE TABLE parcels (
            basis BLOB PRIMARY KEY, host TEXT NOT NULL,
            from_us INTEGER NOT NULL, until_us INTEGER NOT NULL, rows BLOB NOT NULL)""",
        "CREATE TABLE files (name TEXT PRIMARY KEY, stream BLOB NOT NULL)",
        "CREATE TABLE contacts (address TEXT NOT NULL, link_key BLOB NOT NULL)",
        """CREATE TABLE warehouse (
            id INTEGER PRIMARY KEY, created_us INTEGER NOT NULL, token BLOB NOT NULL)""",
        "CREATE TABLE spells (key TEXT PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE roll (name TEXT PRIMARY KEY, link_key BLOB NOT NULL)",
        "CREATE TABLE learned (id INTEGER PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE losses (cause TEXT PRIMARY KEY, readings INTEGER NOT NULL)",
    ),
    # A crash of the process loses nothing. `Spool.sync` bounds what a power cut can.
    synchronous="NORMAL",
    # The least there is, since a commit writes whole pages.
    page_bytes=512,
)
