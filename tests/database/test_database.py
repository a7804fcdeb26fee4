"""The database, on SQLite and on PostgreSQL."""

import asyncio
import os
import stat
import time

import pytest
import sqlalchemy as sa

from cordis_harness.auth.keys import Keys
from cordis_harness.database import tables
from cordis_harness.database.changes import Changes, announce
from cordis_harness.database.cipher import CannotDecrypt, Cipher
from cordis_harness.database.database import Database
from cordis_harness.database.errors import DatabaseError, WrongDatabase
from tests.support.postgres import PASSWORD

KEYS = Keys.throwaway()


@pytest.fixture
async def connect(tmp_path):
    opened = []

    def connect(url, keys=KEYS):
        opened.append(Database(url, tmp_path / "da?ta 100%41", keys.derive))
        return opened[-1]

    yield connect
    for database in opened:
        await database.aclose()


def count(connection):
    return announce(connection, "topic")


async def test_many_gateways_create_it_at_once_and_lose_no_write(connect, database_url):
    databases = [connect(database_url) for _ in range(6)]
    numbers = await asyncio.gather(*(d.run(count) for d in databases for _ in range(5)))
    assert sorted(numbers) == list(range(1, 31))


async def test_work_that_raises_is_rolled_back(connect, database_url):
    def fail(connection):
        count(connection)
        connection.execute(tables.changes.insert(), {"topic": "topic", "counter": 1})

    database = connect(database_url)
    with pytest.raises(sa.exc.IntegrityError):
        await database.run(fail)
    assert await database.run(count) == 1


async def test_a_newer_format_is_refused(connect, database_url):
    await connect(database_url).run(lambda c: c.execute(tables.schema.update().values(format=2)))
    with pytest.raises(WrongDatabase) as refusal:
        await connect(database_url).run(count)
    assert "format 2, from a newer Cordis" in refusal.value.reason


async def test_another_master_key_is_refused_and_writes_nothing(connect, database_url):
    await connect(database_url).run(count)
    with pytest.raises(WrongDatabase) as refusal:
        await connect(database_url, Keys.throwaway()).run(count)
    assert "another master key" in refusal.value.reason
    assert await connect(database_url).run(count) == 2


async def test_sqlite_is_private_and_in_wal_mode(connect, tmp_path):
    mode = await connect(None).read(lambda c: c.exec_driver_sql("PRAGMA journal_mode").scalar())
    assert mode == "wal"
    modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in tmp_path.glob("*/*")}
    assert modes == dict.fromkeys(["cordis.db", "cordis.db-wal", "cordis.db-shm"], 0o600)


async def test_a_watcher_learns_of_changes_even_to_a_file_made_later(connect, database_url):
    reader, seen = connect(database_url), []

    async def catch_up():
        seen.append(True)
        if len(seen) == 1:
            raise DatabaseError("once")

    changes = Changes(reader)
    changes.watch("topic", catch_up)
    await changes.poll()
    assert not seen
    assert reader.may_have_data == bool(database_url)
    await connect(database_url).run(count)
    with pytest.raises(DatabaseError):
        await changes.poll()
    await changes.poll()
    await changes.poll()
    assert len(seen) == 2


async def test_sqlite_needs_no_poll_until_any_process_writes(connect, postgres_url, tmp_path):
    reader, writer = connect(None), connect(None)
    await writer.run(count)
    read_at = time.monotonic()
    assert not reader.is_unchanged(read_at)  # that commit might not have been visible yet
    [log] = tmp_path.glob("*/cordis.db-wal")
    os.utime(log, (0, 0))
    assert reader.is_unchanged(read_at)
    assert not reader.is_unchanged(read_at - 60)
    assert not connect(postgres_url).is_unchanged(read_at)
    await writer.run(count)
    assert not reader.is_unchanged(read_at)


async def test_an_outage_is_one_error_and_one_log_line(connect, postgres, postgres_url, caplog):
    database = connect(postgres_url)
    await database.run(count)
    with postgres.outage(postgres_url):
        for _ in range(2):
            with pytest.raises(DatabaseError) as failure:
                await database.run(count)
    assert failure.value.kind == "unavailable"
    assert caplog.text.count("the database cannot be written") == 1
    assert await database.run(count) == 2


async def test_an_error_never_shows_the_password(connect, postgres_url, caplog):
    with pytest.raises(DatabaseError) as failure:  # the server's words quote the name
        await connect(postgres_url + PASSWORD).run(count)
    assert "does not exist" in failure.value.reason
    assert PASSWORD not in failure.value.reason + str(failure.value) + caplog.text


def test_a_value_decrypts_only_whole_in_its_place_and_under_its_key():
    cipher = Cipher(KEYS.derive("database"))
    stored = cipher.encrypt(b"a secret", b"row 1")
    assert cipher.decrypt(stored, b"row 1") == b"a secret"
    assert b"a secret" not in stored
    assert stored != cipher.encrypt(b"a secret", b"row 1")
    flipped = [stored[:n] + bytes([stored[n] ^ 1]) + stored[n + 1 :] for n in range(len(stored))]
    wrong = [(cipher, stored, b"row 2"), (Cipher(b"other"), stored, b"row 1")]
    wrong += [(cipher, v, b"row 1") for v in flipped + [stored[:n] for n in range(len(stored))]]
    for reader, value, place in wrong:
        with pytest.raises(CannotDecrypt):
            reader.decrypt(value, place)
