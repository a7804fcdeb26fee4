"""A catalog that no run uses any more is let go."""

import dataclasses
import gc
import weakref
from types import SimpleNamespace

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.events import Events
from tests.pipelines.bench import Bench, node


async def test_an_idle_pipeline_keeps_no_earlier_index(tmp_path):
    async def service(call):
        return call.snapshot.index is catalog.index

    bench = Bench(tmp_path)
    bench.define(node("a"))
    catalog = Catalog(Events(), None, lambda target: target, lambda: 0)
    catalog.set_pipelines([dataclasses.replace(bench.bind()["main"].target, service=service)])
    (pipeline,) = catalog.index.targets
    assert await pipeline.service(SimpleNamespace(snapshot=None))
    earlier = weakref.ref(catalog.index)
    catalog.set_pipelines([])
    gc.collect()
    assert earlier() is None
    assert await pipeline.service(SimpleNamespace(snapshot=None))
