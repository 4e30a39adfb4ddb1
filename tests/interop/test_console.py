"""The console in Chromium, and the schema in a real validator."""

import json
import os

import jsonschema
import pytest
import yaml
from conftest import ROOT, SPANWAY, free_port


def test_the_page(bench):
    admin = f"127.0.0.1:{free_port()}"
    port = bench.spanway(service={"admin": {"endpoint": admin, "token": "t0ken"}})
    script = str(ROOT / "tests/interop/console.js")
    bench.run(
        "node", script, f"http://{admin}", f"http://127.0.0.1:{port}", os.environ.get("SCREENSHOTS", ".")
    )


def test_the_schema_takes_the_examples_and_finds_a_typo(bench):
    schema = json.loads(bench.run(SPANWAY, "schema"))
    for path in [ROOT / "pipeline.yaml", *(ROOT / "examples").glob("*.yaml")]:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"processors": {"link": {"wiat": "1s"}}}, schema)
