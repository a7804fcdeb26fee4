"""What a run's expressions can read of its request."""

from collections.abc import Callable
from typing import Any

from cordis_harness.core.call import CallRequest
from cordis_harness.expressions.paths import CLAIMS, Root, Scope
from cordis_harness.pipelines.binding import Bound
from cordis_harness.policies.claims import Issuer
from cordis_protocol import json_codec


def scope_maker(bound: Bound, hash_user: Callable[[Any], str]) -> Callable[[CallRequest], Scope]:
    """It does only what this pipeline's expressions need."""
    paths = list(bound.pipeline.paths())
    reads_claims = any(path.root is Root.CLAIM for path in paths)
    reads_all_context = any(path.root is Root.CONTEXT and not path.steps for path in paths)
    # The token that the pipeline itself would be sent, left unsigned.
    unsigned = Issuer(lambda claims: json_codec.encode(claims).decode(), hash_user, ())
    mint = unsigned.minter(bound.method)

    def scope_of(request: CallRequest) -> Scope:
        scope = Scope(request.params, request.context)
        if reads_claims:
            scope.claims = json_codec.decode_trusted(mint(request).encode())
        if reads_all_context:  # so that no path through the whole meets a forged claim
            scope.context = {k: v for k, v in request.context.items() if k not in CLAIMS}
        return scope

    return scope_of
