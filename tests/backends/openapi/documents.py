"""Builders of small OpenAPI documents."""


def document(paths, version="3.1.0", **fields):
    return {"openapi": version, "info": {"title": "T", "version": "1"}, "paths": paths, **fields}


def operation(path="/x", verb="get", **fields):
    return {path: {verb: {"operationId": "op", **fields}}}


def content(schema, media_type="application/json"):
    return {"content": {media_type: {"schema": schema}}, "required": True}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}
