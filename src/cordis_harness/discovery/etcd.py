"""Services in etcd: the key PREFIX/SERVICE/INSTANCE holds `{"address": HOST, "port": PORT}`."""

import logging
from collections import defaultdict

from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.discovery.listing import Publish, addresses, is_wanted
from cordis_protocol import json_codec
from cordis_runtime.cluster.etcd import Etcd

log = logging.getLogger("cordis.discovery")


class EtcdDirectory:
    def __init__(self, settings: DiscoverySettings) -> None:
        self._settings = settings
        self._etcd = Etcd(settings)
        self._prefix = settings.prefix.rstrip("/") + "/"
        self._unusable: set[str] = set()

    async def follow(self, publish: Publish) -> None:
        async def read() -> None:
            listing: defaultdict[str, frozenset[str]] = defaultdict(frozenset)
            unusable = set()
            for key, value in (await self._etcd.get_all(self._prefix)).items():
                service = key.partition("/")[0]
                if is_wanted(service, self._settings.services):
                    if found := _address_in(value):
                        listing[service] |= found
                    else:
                        unusable.add(key)
            for key in unusable - self._unusable:
                form = '{"address": HOST, "port": PORT}'
                log.warning("%s%s is ignored: its value must be %s", self._prefix, key, form)
            self._unusable = unusable
            publish(dict(listing))

        await self._etcd.watch(self._prefix, read)


def _address_in(value: bytes) -> frozenset[str]:
    try:
        entry = json_codec.decode(value)
        return addresses([(entry["address"], entry["port"])])
    except (json_codec.JsonError, KeyError, TypeError):
        return frozenset()
