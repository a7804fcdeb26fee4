"""Lists one tool, with no gateway."""

from cordis_harness.core.target import Target
from cordis_harness.toolset import chat_format
from cordis_harness.toolset.tools import Tool
from cordis_protocol import json_codec
from cordis_protocol.contract import Method, MethodSpec
from tests.support import vendor_rules


def tool_of(source, name="odd"):
    method = Method(MethodSpec(name=name, input_schema=source, output_schema=source))
    return Tool(name, Target(name, method, None, idempotent=True))


def vendors_problems(tool):
    found = []
    for name, format in chat_format.FORMATS.items():
        for is_strict in (False, True):
            tools = format.tools([chat_format.lister(format, is_strict)(tool)])
            found += vendor_rules.problems(name, json_codec.decode(json_codec.encode(tools)))
    return found
