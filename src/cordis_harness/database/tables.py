"""Every table. It imports SQLAlchemy, which is slow, so import it only where it is used.

Names start with `cordis_`, as the database may be shared. A missing table is created; any other
change to a released table takes a new `FORMAT` and a migration.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

FORMAT = 1

metadata = MetaData()

# One row. Every format must keep it readable, so that an older gateway can refuse.
schema = Table(
    "cordis_schema",
    metadata,
    Column("format", Integer, primary_key=True, autoincrement=False),
    Column("master_key_id", Text, nullable=False),
)

changes = Table(
    "cordis_changes",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("counter", BigInteger, nullable=False),
)

# A revoked key's row is deleted. The keys of one name share an `account`.
keys = Table(
    "cordis_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
    Column("name", Text, nullable=False, index=True),
    Column("entry", LargeBinary, nullable=False),  # its hash and rights; encrypted against forgery
    Column("added_at", Text, nullable=False),
    Column("added_by", Text, nullable=False),
)

# The columns are those of `runs.record.Run`.
runs = Table(
    "cordis_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("key", Text, unique=True),
    Column("execution", Integer, nullable=False),
    Column("gateway", Text),
    Column("has_checkpoints", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("expires_at", Double, nullable=False),
    Column("due_at", Double, nullable=False, index=True),
    Column("size", BigInteger, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("payload", LargeBinary),  # last, so that SQLite reads the others without it
    Index("cordis_runs_by_owner", "owner", "id"),
    Index("cordis_runs_by_status", "status", "id"),
    Index("cordis_runs_by_owner_and_status", "owner", "status", "id"),
)

run_usage = Table(
    "cordis_run_usage",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("unfinished", BigInteger, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

run_heartbeats = Table(
    "cordis_run_heartbeats",
    metadata,
    Column("gateway", Text, primary_key=True),
    Column("beat", BigInteger, nullable=False),
)

# A principal's credential for a plugin. A deleted one keeps its row, so that gateways hear of it.
connections = Table(
    "cordis_connections",
    metadata,
    Column("owner", Text, primary_key=True),  # a keyed hash of the principal
    Column("caller", Text, nullable=False, index=True),  # and of its caller's name
    Column("named", Text, nullable=False),  # and of that name with its user
    Column("plugin", Text, primary_key=True),
    Column("change", BigInteger, nullable=False, index=True),  # that made or deleted it
    Column("revision", BigInteger, nullable=False),  # counts its refreshes
    Column("leased_until", Double, nullable=False),  # while a gateway refreshes it
    Column("value", LargeBinary),  # encrypted
)
Index(
    "cordis_connections_deleted",
    *connections.c["caller", "plugin", "change"],
    sqlite_where=connections.c.value.is_(None),
    postgresql_where=connections.c.value.is_(None),
)

# The number of a caller's rows in `connections`, as counting them would slow with that number.
connection_usage = Table(
    "cordis_connection_usage",
    metadata,
    Column("caller", Text, primary_key=True),
    Column("plugin", Text, primary_key=True),
    Column("rows", BigInteger, nullable=False),
    Column("purged", BigInteger, nullable=False, index=True),  # the last `change` that is gone
)

# The steps that browsers have begun towards a connection.
connection_flows = Table(
    "cordis_connection_flows",
    metadata,
    Column("state", Text, primary_key=True),  # hashed
    Column("owner", Text, nullable=False, index=True),  # a keyed hash of the principal
    Column("caller", Text, nullable=False),  # and of its caller
    Column("expires_at", Double, nullable=False, index=True),
    Column("value", LargeBinary, nullable=False),  # encrypted
    Index("cordis_connection_flows_by_caller", "caller", "expires_at"),
)

# Where a client's secret was first sent, if that address was discovered.
token_endpoints = Table(
    "cordis_token_endpoints",
    metadata,
    Column("plugin", Text, primary_key=True),
    Column("client_id", Text, primary_key=True),
    Column("url", Text, nullable=False),
)

# The tools that an MCP server last listed to the account of its `list_as`.
listings = Table(
    "cordis_listings",
    metadata,
    Column("plugin", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),  # encrypted
)
