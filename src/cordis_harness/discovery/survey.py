"""One look at the plugins that discovery lists, for reports made with no gateway running."""

import asyncio
from collections import defaultdict
from typing import Any, NamedTuple

from cordis_harness.discovery.listing import Directory, Instance, Listing
from cordis_harness.discovery.probes import MAX_CONCURRENT, NotUpYet, described
from cordis_harness.discovery.reconciler import DiscoveryConfig, bound_url
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime import tasks

Found = Contract | ConfigError | NotUpYet


class Sighting(NamedTuple):
    name: str  # the plugin's, or its service's if it has no usable contract
    found: Found


async def survey(directory: Directory, discovery: DiscoveryConfig) -> list[Sighting]:
    """What the instances offer. One that is down counts only if no other of its service answers.

    Raises OSError if the directory cannot be read.
    """
    slots = asyncio.Semaphore(MAX_CONCURRENT)

    async def look(instance: Instance) -> Sighting | None:
        async with slots:
            return await _look(instance, discovery)

    listing = await first_listing(directory)
    instances = sorted(Instance(service, a) for service in listing for a in listing[service])
    by_service = defaultdict(list)
    for instance, seen in zip(instances, await asyncio.gather(*map(look, instances)), strict=True):
        by_service[instance.service].append(seen)
    sightings: list[Sighting] = []
    for all_seen in by_service.values():
        answered = [s for s in all_seen if not (s and isinstance(s.found, NotUpYet))]
        sightings += filter(None, answered or all_seen[:1])
    return sightings


async def first_listing(directory: Directory) -> Listing:
    first: asyncio.Future[Listing] = asyncio.get_running_loop().create_future()

    def publish(listing: Listing) -> None:
        if not first.done():
            first.set_result(dict(listing))

    following = tasks.spawn(directory.follow(publish), expected=(OSError,))
    try:
        either: list[asyncio.Future[Any]] = [first, following]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not first.done():
            following.result()
        return first.result()
    finally:
        await tasks.cancel([following])


async def _look(instance: Instance, discovery: DiscoveryConfig) -> Sighting | None:
    configured, bind = discovery.config.plugins, discovery.settings.bind
    bound = next((n for n in configured if bind.get(n) == instance.service), None)
    source, url = discovery.source("unnamed"), discovery.url(instance.address)
    if bound:
        source = configured[bound]
        if source.contract or not (source.config.is_native and source.config.urls):
            return None  # its contract is not the instance's own
        url = bound_url(source.config.urls[0], instance.address)
    try:
        contract = await described(source, url)
    except (ConfigError, NotUpYet) as error:
        return Sighting(bound or instance.service, error)
    if contract is None:
        return None
    name = bound or contract.name
    is_served = bound or (name not in configured and bind.get(name) in (None, instance.service))
    return Sighting(name, contract) if is_served else None
