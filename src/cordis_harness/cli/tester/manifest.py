"""Checks of the contract that a plugin declares."""

from collections.abc import Iterator
from functools import partial

from cordis_harness.cli.tester.checks import Check, Failed, Warned
from cordis_protocol.contract import Contract, Method
from cordis_protocol.schema_lint import likely_slips


def contract_checks(methods: list[Method]) -> Iterator[Check]:
    for method in methods:
        yield Check(f"{method.name} has no slips in its schemas", partial(_no_slips, method))
        if method.spec.examples:
            yield Check(f"{method.name} has examples that fit", partial(_examples_fit, method))


def check_same_contract(declared: Contract, served: Contract) -> None:
    for name in sorted(declared.methods.keys() ^ served.methods.keys()):
        raise Failed(
            f"{name} is only in {'plugin.yaml' if name in declared.methods else '/describe'}"
        )
    for name, method in declared.methods.items():
        other = served.methods[name]
        for field, agrees in {
            "input_schema": method.input.source == other.input.source,
            "output_schema": method.output.source == other.output.source,
            "idempotent": bool(method.spec.idempotent) == bool(other.spec.idempotent),
        }.items():
            if not agrees:
                raise Failed(f"They differ in the {field} of {name}")


def _no_slips(method: Method) -> None:
    slips = [
        f"{field}: {slip}"
        for field, schema in (("input_schema", method.input), ("output_schema", method.output))
        for slip in likely_slips(schema.source)
    ]
    if slips:
        raise Warned("\n".join(slips))


def _examples_fit(method: Method) -> None:
    pairs = zip(method.spec.examples, method.example_inputs(), strict=True)
    for number, (example, params) in enumerate(pairs, 1):
        if problem := method.input.problem(params):
            raise Failed(f"Example {number} breaks input_schema: {problem}")
        has_output = params is not example and "output" in example
        if has_output and (problem := method.output_problem(example["output"])):
            raise Failed(f"Example {number} breaks output_schema: {problem}")
