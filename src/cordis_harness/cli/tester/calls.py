"""Checks of one method: good input gets a good answer, and bad input the right refusal."""

import itertools
import re
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from cordis_harness.cli.tester.cases import cases_of, plain_value
from cordis_harness.cli.tester.checks import Check, Ended, Failed, LockedOut, Skipped, Warned
from cordis_harness.cli.tester.generate import Inputs, explore
from cordis_harness.cli.tester.subject import Answer, Subject
from cordis_harness.cli.tester.unroll import unrolled
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol import json_codec, rpc
from cordis_protocol.contract import Method

_MAX_CASES = 200
_SLOW_S = 1
_INDEX = re.compile(r"/\d+\b")  # in a path
_NOT_ABOUT_PARAMS = (rpc.PARSE_ERROR, rpc.INVALID_REQUEST, rpc.METHOD_NOT_FOUND)
_NO_WRITES = "It is not idempotent and may hold real data; pass --allow-writes to call it"


def refuses_token(failure: Failure | None) -> bool:
    return failure is not None and (
        failure.code == rpc.TOKEN_REFUSED or failure.data.get("http_status") == 401
    )


def _is_deliberate(failure: Failure) -> bool:
    """It says that what it depends on is missing. Frameworks use -32000 and 500 for a crash."""
    in_own_range = rpc.OUTPUT_VIOLATION < failure.code < rpc.SERVER_ERROR
    return in_own_range or failure.data.get("http_status") in (502, 503, 504)


class MethodChecks:
    def __init__(self, subject: Subject, method: Method) -> None:
        self._subject = subject
        self._method = method
        self._likeness = unrolled(method.input.source)
        self._examples = list(filter(method.input.accepts, method.example_inputs()))
        self._good = self._examples or list(filter(self._fits, plain_value(self._likeness)))
        self._hangs = False
        self._reported: set[str] = set()

    def all(self) -> Iterator[Check]:
        name = self._method.name
        if not self._subject.may_run(self._method):
            yield Check(f"{name} answers valid input", partial(_skip, _NO_WRITES))
            # If it checks nothing, input that is nearly right would run. This is the furthest off.
            if not self._fits({}):
                yield Check(f"{name} refuses empty params", partial(self._invalid, {}))
            return
        for number, params in enumerate(self._examples, 1):
            yield Check(f"{name} answers example {number}", partial(self._example, params))
        if self._good and not self._examples:
            yield Check(f"{name} handles a plain input", partial(self._valid, self._good[0]))
        cases = cases_of(self._method.input, self._likeness, next(iter(self._good), {}))
        for case in itertools.islice(cases, _MAX_CASES):
            if not case.valid:
                yield Check(f"{name} refuses {case}", partial(self._invalid, case.value))
            elif case.value not in self._good:
                yield Check(f"{name} handles {case}", partial(self._valid, case.value))
        if next(cases, None):
            reason = f"Only the first {_MAX_CASES} cases are tried"
            yield Check(f"{name} handles its other limits", partial(_skip, reason))
        if self._subject.options.count:
            yield Check(f"{name} handles generated inputs", self._generated)
        yield Check(f"{name} gave a result to check", self._succeeded)
        if self._subject.speaks_jsonrpc and self._good and not self._subject.successes[name]:
            yield Check(f"{name} takes the gateway's own params", self._takes_meta_params)
        yield Check(f"{name} is quick", self._quick)

    def one(self, params: dict[str, Any]) -> Check:
        name = self._method.name
        if not self._subject.may_run(self._method) and (params or self._fits(params)):
            return Check(f"{name} handles the given params", partial(_skip, _NO_WRITES))
        if not self._fits(params):
            return Check(f"{name} refuses the given params", partial(self._invalid, params))
        judge = self._example if params in self._examples else self._valid
        return Check(f"{name} handles the given params", partial(judge, params))

    def _fits(self, params: Any) -> bool:
        return isinstance(params, dict) and self._method.input.accepts(params)

    def _call(self, params: dict[str, Any]) -> Answer:
        """Fails on the answers that are wrong whatever the input."""
        if self._hangs:
            raise Skipped("An earlier call ran out of time")
        answer = self._subject.call(self._method, params)
        failure = answer.failure
        if failure is None:
            return answer
        if refuses_token(failure):
            advice = "Set CORDIS_JWT_SECRET to its key, which `cordis secret NAME` prints"
            if not self._subject.options.url:
                advice = "It must verify tokens with the HS256 key in CORDIS_JWT_SECRET"
            raise LockedOut(f"It refused the token with {answer}. {advice}")
        if failure.kind == "timeout" or failure.code == rpc.DEADLINE_EXCEEDED:
            self._hangs = True
            limit_ms = self._subject.timeout_s(self._method) * 1000
            reason = f"It did not answer within its timeout of {limit_ms:.0f} ms"
            raise self._failed(reason, params, answered=False)
        if failure.blame is Blame.TRANSPORT:
            raise self._failed(failure.message, params, answered=False)
        if failure.kind == "rate_limited":
            raise Skipped("It asks for fewer calls")
        if failure.code in _NOT_ABOUT_PARAMS or (
            failure.data.get("http_status") in (404, 405) and not self._has_execute()
        ):
            reason = f"It does not serve this call: {answer}"
            raise self._failed(reason, params, cause=reason)
        return answer

    def _has_execute(self) -> bool:
        """A 404 may be about what was asked for. For a body that is not JSON, it cannot be."""
        reply = self._subject.post(b"{", self._subject.token(self._method))
        return reply.status not in (404, 405)

    def _valid(self, params: dict[str, Any]) -> str | None:
        answer = self._call(params)
        if answer.failure is None:
            self._subject.successes[self._method.name].append((params, answer.seconds))
            return None
        if answer.failure.blame is Blame.REQUEST:
            return f"declined with {answer}"
        if answer.failure.kind == "contract_violation":
            raise self._failed(str(answer), params, cause=str(answer))
        if _is_deliberate(answer.failure):
            if str(answer) in self._reported:
                raise Skipped(f"It reported {answer} again")
            self._reported.add(str(answer))
            raise Warned(f"It reported {answer}, which counts against its breaker")
        refusal = "a code such as -32602" if self._subject.speaks_jsonrpc else "HTTP 4xx"
        raise self._failed(
            f"Input that fits the schema got {answer}, which counts against its breaker. "
            f"Handle this input, decline it with {refusal}, or narrow input_schema",
            params,
        )

    def _example(self, params: dict[str, Any]) -> None:
        try:
            declined = self._valid(params)
        except Warned as reported:
            raise self._failed(str(reported), params) from None
        if declined:
            raise self._failed(f"The contract's own example was {declined}", params)

    def _invalid(self, params: dict[str, Any]) -> None:
        answer = self._call(params)
        failure, problem = answer.failure, self._method.input.problem(params)
        if failure is None or failure.kind == "contract_violation":
            reason = f"It ran, although the input is wrong: {problem}"
            raise self._failed(reason, params, cause=reason)
        if self._subject.speaks_jsonrpc and failure.code != rpc.INVALID_PARAMS:
            cause = None if failure.code == rpc.INTERNAL_ERROR else f"code {failure.code}"
            raise self._failed(
                f"Invalid params must get error -32602, not {answer}", params, cause=cause
            )
        if failure.blame is not Blame.REQUEST:
            raise self._failed(f"Invalid input must get HTTP 4xx, not {answer}", params)

    def _generated(self) -> str:
        if self._hangs:
            raise Skipped("An earlier call ran out of time")
        options = self._subject.options
        outcomes: list[str | Ended | None] = []

        def attempt(params: dict[str, Any]) -> None:
            try:
                outcomes.append(self._valid(params))
            except (Skipped, Warned) as ending:
                outcomes.append(ending)

        inputs = Inputs(self._likeness, self._fits, self._examples)
        if not explore(inputs, attempt, options.count, options.seed):
            raise Warned("No input could be made from input_schema; give the contract `examples`")
        endings = [outcome for outcome in outcomes if isinstance(outcome, Ended)]
        for ending in endings:
            if isinstance(ending, Warned) or len(endings) == len(outcomes):
                raise ending
        return f"{len(outcomes)} tried, {sum(map(bool, outcomes))} declined"

    def _succeeded(self) -> None:
        if self._subject.options.only:
            raise Skipped("This needs the other checks")
        if not self._subject.successes[self._method.name]:
            raise Warned("No call succeeded; put an input that works under `examples`")

    def _takes_meta_params(self) -> None:
        method, params = self._method, self._good[0]
        failure = self._subject.call(method, params).failure if not self._hangs else None
        if failure is None or failure.blame is not Blame.REQUEST:
            raise Skipped("Its calls fail for another reason")
        bare = {"jsonrpc": "2.0", "id": 1, "method": method.name, "params": params}
        reply = self._subject.post(json_codec.encode(bare), self._subject.token(method))
        if "result" in reply.json_object():
            names = ", ".join(rpc.META_PARAMS)
            raise Failed(f"The gateway adds {names} to params; remove them before validating")

    def _quick(self) -> str:
        times = [seconds for _, seconds in self._subject.successes[self._method.name]]
        if not times:
            raise Skipped("No call succeeded")
        usual, limit = statistics.median(times), self._subject.timeout_s(self._method)
        said = f"median {usual * 1000:.0f} ms, slowest {max(times) * 1000:.0f} ms"
        if max(times) > limit / 2:
            raise Warned(f"It comes close to its timeout of {limit * 1000:.0f} ms: {said}")
        if usual > _SLOW_S and not self._method.spec.timeout_ms:
            raise Warned(f"It is slow: {said}. If that is its nature, declare `timeout_ms`")
        return said

    def _failed(
        self,
        reason: str,
        params: dict[str, Any],
        *,
        answered: bool = True,
        cause: str | None = None,
    ) -> Failed:
        name = self._method.name
        cause = cause and f"{name} {_INDEX.sub('/', cause)}"
        return Failed(reason, name, params, answered=answered, cause=cause)


def _skip(reason: str) -> None:
    raise Skipped(reason)
