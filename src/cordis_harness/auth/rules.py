"""`require`: an expression that must be true of a call, and the layer that holds calls to it."""

import functools
import logging
import re
import weakref
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from cordis_harness.catalog.targets import UNKNOWN, Generation, PluginTarget
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.expressions import of_calls, verdicts
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.functions import RESULT_TYPES
from cordis_harness.expressions.paths import ExpressionError, Root, Step
from cordis_harness.expressions.syntax import Apply, Constant
from cordis_harness.pipelines.model import Pipeline
from cordis_harness.pipelines.registry import bound_of
from cordis_harness.pipelines.shapes import ANYTHING, Shape, UndeclaredError
from cordis_protocol.contract import Method
from cordis_protocol.findings import Place, dotted
from cordis_protocol.names import did_you_mean

log = logging.getLogger("cordis.auth")

EMPTY = "this is empty; give it an expression, or remove it"
_MAY_BE_JSON = re.compile(r"\W*(\d|true|false|null|[\[{])")


class Rule:
    """One compiled `require`. Raises ExpressionError."""

    def __init__(self, text: str) -> None:
        if not text.strip():
            raise ExpressionError(EMPTY)
        self._expression = expression = Expression(text, of_calls.NAMES)
        self.evaluate = verdicts.remembering(expression)
        paths = of_calls.paths_of(expression)
        self._params = [steps[1:] for steps in paths if steps[0] == "params"]
        if self._result_type() not in (None, "boolean"):
            raise ExpressionError("it must give true or false")

    def undeclared(self, inputs: Iterable[Shape]) -> str | None:
        """The problem with a param that none of these inputs has."""
        problems: dict[tuple[Step, ...], str] = dict.fromkeys(filter(None, self._params), "")
        for shape in inputs if problems else ():  # one at a time: compiling a schema is slow
            for steps in list(problems):
                try:
                    functools.reduce(Shape.member, steps, shape)
                    del problems[steps]
                except UndeclaredError as error:
                    if "did you mean" not in problems[steps]:
                        problems[steps] = f"`$.params.{dotted(steps)}`: the input {error}"
            if not problems:
                break
        return next(filter(None, problems.values()), None)

    def mark_judged(self, call: Call) -> None:
        """Keeps the strings that it reads from `coerce`, or "true" would pass `!= true`."""
        if texts := set(self._texts_read(call.request.params)):
            call.amend(judged=(*call.request.judged, *texts))

    def _texts_read(self, params: Any) -> Iterator[str]:
        for steps in self._params:
            value = params
            for step in steps:
                if type(value) is not dict:  # of a list, every item counts
                    break
                value = value.get(step)
            yield from filter(_MAY_BE_JSON.match, _texts_in(value))

    def _result_type(self) -> str | None:
        match self._expression.computed and self._expression.computed.tree:
            case Constant(type=kind):
                return kind
            case Apply(function=function):
                return RESULT_TYPES.get(function)
        return None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


_rule = functools.lru_cache(1024)(Rule)


def _problem(text: str, inputs: Iterable[Shape]) -> str | None:
    """The text is not quoted, as a `${SECRET}` may have gone into it."""
    try:
        return _rule(text).undeclared(inputs)
    except ExpressionError as error:
        return str(error)


def _expression_in(settings: object, key: str) -> str | None:
    """`key` is `require`, or `approval`, which has other forms too."""
    given = getattr(settings, key)
    return given if type(given) is str and (key, given) != ("approval", "writes") else None


def rules_of(plugin: PluginConfig, key: str = "require") -> dict[str | None, str]:
    """By the name of the method; the plugin's own is under None."""
    given = [(None, plugin), *plugin.methods.items()]
    return {name: text for name, own in given if (text := _expression_in(own, key)) is not None}


def place_of(method: str | None, key: str = "require") -> Place:
    return (key,) if method is None else ("methods", method, key)


def plugin_problems(
    plugin: PluginConfig, methods: Mapping[str, Sequence[Method]], key: str = "require"
) -> Iterator[tuple[str | None, str]]:
    """Keyed like `rules_of`. `methods` has the contracts that are known."""
    for name, text in rules_of(plugin, key).items():
        reached = methods.values() if name is None else [methods.get(name, ())]
        if problem := _problem(text, (Shape.of(m.input) for some in reached for m in some)):
            yield name, problem


def pipeline_problem(pipeline: Pipeline, key: str = "require") -> str | None:
    text = _expression_in(pipeline.settings, key)
    if text is None:
        return None
    if pipeline.input:
        return _problem(text, [Shape.of(pipeline.input.input)])
    read = [path.steps for path in pipeline.paths() if path.root is Root.INPUT]
    derived = Shape({"properties": {str(steps[0]): {} for steps in read if steps}})
    return _problem(text, [derived if all(read) else ANYTHING])


class RuleLayer:
    """Refuses a call unless every rule on its target is true of it."""

    def __init__(self) -> None:
        # The rules that are broken, and whether one names no method.
        self._reviews = weakref.WeakKeyDictionary[Generation, tuple[set[str | None], bool]]()

    def __call__(self, target: Target, inner: Service) -> Service:
        if not isinstance(target, PluginTarget):
            text = bound_of(target).pipeline.settings.require
            return inner if text is None else _guarded(target, [_rule(text)], inner)
        if target.generation not in self._reviews:
            self._reviews[target.generation] = self._review(target)
        broken, has_orphan = self._reviews[target.generation]
        config, name = target.generation.source.config, target.method.name
        own = config.methods[name].require if name in config.methods else None
        if not broken.isdisjoint((None, name)) or (has_orphan and own is None):
            return _refuse
        rules = [_rule(text) for text in (config.require, own) if text is not None]
        service = _guarded(target, rules, inner) if target.has_rules else inner
        may_be_any = name == UNKNOWN and rules_of(config).keys() - {None}
        return _unless_in_doubt(target, service) if may_be_any else service

    def _review(self, target: PluginTarget) -> tuple[set[str | None], bool]:
        """A contract may come after the config was accepted, and show that a rule is misspelt."""
        plugin, config = target.owner, target.generation.source.config
        rules = rules_of(config)
        methods = plugin.variants() if rules else {}
        problems = dict(plugin_problems(config, methods))
        broken, has_orphan = set(problems), False
        for name in (name for name in rules if methods and name and name not in methods):
            # Which method it was meant for is not known.
            has_orphan = True
            problems[name] = f"the plugin has no such method{did_you_mean(name, methods)}"
        for key, problem in problems.items():
            message = "calls are refused until a rule is fixed: %s: %s"
            log.error(
                message, dotted(place_of(key)), problem, extra={"fields": {"plugin": plugin.name}}
            )
        return broken, has_orphan


def _guarded(target: Target, rules: list[Rule], inner: Service) -> Service:
    hands_on = target.kind == "pipeline" or bool(target.calls)
    has_warned = False

    def guarded(call: Call) -> Awaitable[Reply]:
        nonlocal has_warned
        for rule in rules:
            try:
                verdict = rule.evaluate(call.request)
                if verdict is True:
                    continue
                cause = None if verdict is False else "it gives neither true nor false"
            except ExpressionError as error:
                cause = str(error)
            if cause and not has_warned:  # once, as any caller can bring it about
                has_warned = True
                log.warning("a rule on %s failed, and so refused a call: %s", target.id, cause)
            raise _refusal()
        call.passed_rules = True
        if hands_on or call.request.node:  # a node may have backups of its own
            for rule in rules:
                rule.mark_judged(call)
        return inner(call)

    return guarded


def _unless_in_doubt(target: Target, inner: Service) -> Service:
    """With no contract, no fallback answers for what may be a method that has a rule.

    That is a call that names no method; or any, if a backup would take it whatever it names.
    """

    def named(call: Call) -> Awaitable[Reply]:
        if target.calls or call.request.name.split()[1] is None:
            raise Failure("unavailable", "The plugin is not up", retry_after_s=1)
        return inner(call)

    return named


async def _refuse(call: Call) -> Reply:
    raise Failure("forbidden", "A rule of the gateway does not fit this tool; see its log")


def _refusal() -> Failure:
    """It names neither the rule, which may hold a secret, nor the target, which may be hidden."""
    return Failure("forbidden", "A rule of the gateway does not allow this call")
