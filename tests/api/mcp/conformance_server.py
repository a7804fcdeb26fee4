"""What the conformance suite expects of a server beside plain tools, as a modern backend."""

import json

from tests.support.fake_plugin import Raw
from tests.support.upstreams import ScriptedMcp
from tests.support.workshop import IMAGE

TEXT = {"type": "text", "text": "from upstream"}
PROMPTS = [
    "test_simple_prompt",
    "test_prompt_with_arguments",
    "test_prompt_with_embedded_resource",
    "test_prompt_with_image",
    "test_input_required_result_prompt",
]
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": TEXT["text"]},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
    "test://template/123/data": {"mimeType": "text/plain", "text": "123 from upstream"},
    "test://watched-resource": {"mimeType": "text/plain", "text": ""},
}

_STRING = {"type": "string"}
_OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
_TITLED = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
_DEFAULTS = {
    "name": _STRING | {"default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": _STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
_ENUMS = {
    "untitledSingle": _OPTIONS,
    "titledSingle": _STRING | {"oneOf": _TITLED},
    "legacyEnum": _STRING | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    "untitledMulti": {"type": "array", "items": _OPTIONS},
    "titledMulti": {"type": "array", "items": {"anyOf": _TITLED}},
}
# The fields of each round's form, by its key.
FORMS = {
    "test_elicitation": {"user": {"username": _STRING, "email": _STRING}},
    "test_elicitation_sep1034_defaults": {"user": _DEFAULTS},
    "test_elicitation_sep1330_enums": {"user": _ENUMS},
    "test_streaming_elicitation": {"user": {"name": _STRING}},
    "test_input_required_result_elicitation": {"user_name": {"name": _STRING}},
    "test_input_required_result_request_state": {"confirm": {"ok": {"type": "boolean"}}},
    "test_input_required_result_tampered_state": {"confirm": {"ok": {"type": "boolean"}}},
    "test_input_required_result_multi_round": {
        "step1": {"name": _STRING},
        "step2": {"color": _STRING},
    },
    "test_input_required_result_prompt": {"user_context": {"context": _STRING}},
}


class ConformanceServer(ScriptedMcp):
    def __init__(self, on_call, tools):
        super().__init__(lambda message: _asking(message) or on_call(message), tools=tools)
        resources = {"subscribe": True}
        self.greeting = {"capabilities": {"tools": {}, "prompts": {}, "resources": resources}}

    def _serve(self, seen):
        message = seen.json if seen.body else {}
        params = message.get("params", {})
        match message.get("method"):
            case "resources/list":
                result = {"resources": [{"uri": uri, "name": uri} for uri in RESOURCES]}
            case "resources/templates/list":
                template = {"uriTemplate": "test://template/{id}/data", "name": "data"}
                result = {"resourceTemplates": [template]}
            case "resources/read" if params["uri"] in RESOURCES:
                result = {"contents": [{"uri": params["uri"], **RESOURCES[params["uri"]]}]}
            case "resources/read":
                return error(message, -32602, {"uri": params["uri"]})
            case "prompts/list":
                result = {"prompts": [{"name": name, "description": name} for name in PROMPTS]}
            case "prompts/get":
                result = _prompt(message)
            case "completion/complete":
                result = {"completion": {"values": [TEXT["text"]]}}
            case "subscriptions/listen":  # its length is never reached, so the stream stays open
                sent = {"method": "notifications/subscriptions/acknowledged", "params": params}
                headers = {"content-type": "text/event-stream", "content-length": 10**6}
                return Raw(200, f"data: {json.dumps(sent)}\n\n".encode(), headers)
            case _:
                return super()._serve(seen)
        return Raw(200, {"jsonrpc": "2.0", "id": message["id"], "result": result})


def error(message, code, data, status=200):
    said = {"code": code, "message": TEXT["text"], "data": data}
    return Raw(status, {"jsonrpc": "2.0", "id": message["id"], "error": said})


def _asking(message):
    """The next question, or what was answered. None for a request that asks nothing."""
    params = message["params"]
    if params["name"] not in FORMS:
        return None
    answers = json.loads(params.get("requestState", "{}")) | params.get("inputResponses", {})
    for key, fields in FORMS[params["name"]].items():
        if key not in answers:
            form = {"message": key, "requestedSchema": {"type": "object", "properties": fields}}
            return {
                "resultType": "input_required",
                "inputRequests": {key: {"method": "elicitation/create", "params": form}},
                "requestState": json.dumps(answers),
            }
    return {"content": [{"type": "text", "text": f"state-ok from upstream: {answers}"}]}


def _prompt(message):
    name, arguments = message["params"]["name"], message["params"].get("arguments", {})
    if "inputRequests" in (asked := _asking(message) or {}):
        return asked
    blocks = [{"type": "text", "text": f"from upstream: {arguments}"}]
    if name.endswith("image"):
        blocks.append(IMAGE)
    if name.endswith("resource"):
        held = {"uri": arguments["resourceUri"], "mimeType": "text/plain", "text": "a"}
        blocks.append({"type": "resource", "resource": held})
    return {"messages": [{"role": "user", "content": block} for block in blocks]}
