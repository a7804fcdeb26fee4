"""A stdio server with resources, prompts and questions: `ERA NAME [no-tools] [slow[-start]]`."""

import itertools
import json
import os
import sys
import time

ERA, NAME, *FLAGS = sys.argv[1:]
MODERN = ERA == "modern"
FORM = {
    "message": "Delete it?",
    "requestedSchema": {"type": "object", "properties": {"sure": {"type": "boolean"}}},
}
URL = {"mode": "url", "message": "Sign in", "url": "https://desk.test/in"}
TOOLS = ["confirm", "twice", "visit", "gated", "optional", "touch", "add", "link", "seen", "exit"]

notes = {"note://both": "both", f"note://only/{NAME}": "only", f"{NAME}://own": "own"}
subscribed = {}  # URI: the id of the request
open_calls = {}  # a question's id: the request and its answers so far
seen = {"cancelled": 0, "gated": 0}
ids = itertools.count(1)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


def questions_of(request):
    name = request["params"].get("name") or request["params"]["uri"]
    url = URL if MODERN else URL | {"elicitationId": "e1"}
    arguments = request["params"].get("arguments", {})
    form = FORM | {"message": arguments.get("what", "Delete it?")}
    once = dict.fromkeys(("confirm", "optional", "asking", f"{NAME}://asking"), (form,))
    asked = (once | {"twice": [form, form], "visit": [url]}).get(name, [])
    return asked * arguments.get("times", 1)


def converse(request, answers):
    time.sleep(0.3 if "slow" in FLAGS or ("slow-start" in FLAGS and not answers) else 0)
    questions = questions_of(request)
    if len(answers) == len(questions):
        return finish(request, answers)
    question = {"method": "elicitation/create", "params": questions[len(answers)]}
    if (gap_s := request["params"].get("arguments", {}).get("gap_s")) is not None:
        return ask_at_once(request, answers, [question] * len(questions), gap_s)
    if MODERN:
        state = json.dumps({"private-to-the-server": answers})
        result = {"inputRequests": {"q": question}, "requestState": state}
        return {"result": result | {"resultType": "input_required"}}
    open_calls[own := next(ids)] = request, answers
    return send(id=own, **question)


def ask_at_once(request, answers, questions, gap_s):
    if any(one is request for one, _ in open_calls.values()):
        return
    for question in questions:
        open_calls[own := next(ids)] = request, answers
        send(id=own, **question)
        time.sleep(gap_s)


def finish(request, answers):
    params = request["params"]
    if request["method"] == "tools/call":
        return {"result": {"content": [text(answers)]}} if answers else call(**params)
    if request["method"] == "prompts/get":
        blocks = [text(answers or params.get("arguments", {})), link("note://both")]
        return {"result": {"messages": [{"role": "user", "content": one} for one in blocks]}}
    uri = params["uri"]
    if uri in notes or uri.startswith(("note://id/", "https:", f"{NAME}://asking")):
        said = json.dumps(answers) if answers else f"{NAME}: {notes.get(uri, uri)}"
        return {"result": {"contents": [{"uri": uri, "text": said}]}}
    code = -32602 if MODERN else -32002
    return {"error": {"code": code, "message": f"{NAME} has none", "data": {"uri": uri}}}


def link(uri):
    return {"type": "resource_link", "uri": uri, "name": "a link"}


def call(name, arguments, **_):
    uri = arguments.get("uri")
    if name == "touch" and uri in subscribed:
        send(method="notifications/resources/updated", params={"uri": uri})
    elif name == "add":
        notes[uri] = "added"
        if not arguments.get("quietly"):
            send(method="notifications/resources/list_changed")
    elif name == "seen" and arguments.get("stop_asking"):
        for own in open_calls:
            send(method="notifications/cancelled", params={"requestId": own})
    elif name == "seen" and arguments.get("hang"):
        return None
    elif name == "exit":
        os._exit(0)
    elif name == "gated":
        seen["gated"] += 1
        if seen["gated"] % 2:
            data = {"elicitations": [URL | {"elicitationId": "e2"}]}
            return {"error": {"code": -32042, "message": "Sign in first", "data": data}}
        send(method="notifications/elicitation/complete", params={"elicitationId": "e2"})
    said = seen | {"subscribed": list(subscribed), "open": len(open_calls)}
    if name == "link" and "rows" in arguments:
        return {"result": {"content": [link(uri)], "structuredContent": arguments}}
    return {"result": {"content": [link(uri) if name == "link" else text(said)]}}


def serve(request):
    method, params = request["method"], request.setdefault("params", {})
    declared = {"resources": {"subscribe": True, "listChanged": True}, "prompts": {}}
    declared |= {} if "no-tools" in FLAGS else {"tools": {}}
    hello = {"capabilities": declared, "instructions": f"Ask {NAME} nicely."}
    results = {
        "resources/list": {"resources": [{"uri": u, "name": u, "title": None} for u in notes]},
        "resources/templates/list": {
            "resourceTemplates": [{"uriTemplate": "note://id/{id}", "name": "by id"}]
        },
        "prompts/list": {"prompts": [{"name": "plan"}, {"name": "asking"}, {"name": "周 报"}]},
        "completion/complete": {"completion": {"values": [NAME, json.dumps(params.get("ref"))]}},
    }
    if MODERN:
        results["server/discover"] = hello | {"supportedVersions": ["2026-07-28"]}
    else:
        results["initialize"] = hello | {"protocolVersion": "2025-11-25"}
    if "no-tools" not in FLAGS:
        results["tools/list"] = {"tools": [{"name": n, "inputSchema": {}} for n in TOOLS]}
    if method in ("tools/call", "prompts/get", "resources/read"):
        return start(request)
    if method == "subscriptions/listen":
        uris = params["notifications"].get("resourceSubscriptions", [])
        subscribed.update(dict.fromkeys(uris, request["id"]))
        return send(method="notifications/subscriptions/acknowledged", params=params)
    if method == "resources/subscribe":
        subscribed[params["uri"]], results[method] = None, {}
    elif method == "resources/unsubscribe":
        del subscribed[params["uri"]]
        results[method] = {}
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    return {"result": results[method]} if method in results else unknown


def start(request):
    params = request["params"]
    if "requestState" in params:
        answers = json.loads(params["requestState"])["private-to-the-server"]
        return converse(request, [*answers, *params.get("inputResponses", {}).values()])
    declared = params["_meta"].get("io.modelcontextprotocol/clientCapabilities")
    if params.get("name") == "optional" and declared == {}:
        return finish(request, ["went on"])
    return converse(request, [])


def cancel(request_id):
    for uri in [uri for uri, own in subscribed.items() if own == request_id]:
        del subscribed[uri]
    for own in [own for own, (request, _) in open_calls.items() if request["id"] == request_id]:
        del open_calls[own]
        seen["cancelled"] += 1


for message in map(json.loads, sys.stdin):
    request, outcome = message, None
    if message.get("method") == "notifications/cancelled":
        cancel(message["params"]["requestId"])
    elif "method" in message:
        outcome = serve(message) if "id" in message else None
    elif message["id"] in open_calls:
        request, answers = open_calls.pop(message["id"])
        if "result" in message:
            answers.append(message["result"])
            outcome = converse(request, answers)
        elif request["params"].get("name") == "optional":
            outcome = finish(request, ["went on"])
        else:
            outcome = {"result": {"content": [text("could not ask")], "isError": True}}
    if outcome:
        send(id=request["id"], **outcome)
