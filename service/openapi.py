"""What FastAPI cannot learn from the routes, since they read their own bodies."""

from typing import Any

from fastapi import FastAPI

from tepid_core.options import Task
from tepid_core.readers.source import HaloGraphs

_FILES = {
    "type": "object",
    "required": ["catalog"],
    "additionalProperties": False,
    "properties": {
        "catalog": {
            "description": "A SUBFIND catalog, its chunks, or a table. Try /example.hdf5.",
            "type": "array",
            "minItems": 1,
            "items": {"type": "string", "format": "binary"},
        }
    },
}


def request_body(task: Task) -> dict[str, Any]:
    graphs = {"schema": {"$ref": "#/components/schemas/HaloGraphs"}}
    content = {"multipart/form-data": {"schema": _FILES}, "application/json": graphs}
    return {"requestBody": {"required": True, "content": content}}


def add_halo_graphs(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        graphs = HaloGraphs.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= {**graphs.pop("$defs", {}), "HaloGraphs": graphs}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
