"""Every table. It imports SQLAlchemy, which is slow, so import it only where it is used.

Names start with `cordis_`, as the database may be shared. A missing table is created; any other
change to a released table takes a new `FORMAT` and a migration.
"""

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, MetaData, Table, Text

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
