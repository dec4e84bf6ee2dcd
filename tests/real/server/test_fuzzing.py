"""schemathesis, against the server's own OpenAPI, as an administrator so that no route turns it away early."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.rig import ONE, Server

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "3")  # for each route, beside the cases that cover its schema
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_request_gets_a_500_or_a_reply_that_the_specification_does_not_describe(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with Server(tmp_path) as server:
        root, revoke = server.caller("root", admin=True), server.core.tokens.revoke
        # It reuses the ids that it has seen, and would revoke the token that it runs on.
        monkeypatch.setattr(server.core.tokens, "revoke", lambda id_, *rest: revoke(id_[id_ in root.token :], *rest))
        root.up("0", ONE + "ttl: 1h")  # the name that it tries first
        root("POST", "pool/hosts", {"name": "0", "properties": {"address": "127.0.0.1"}}, status=201)
        words = [
            *("run", f"{server.url}/api/v1/openapi.json", "--header", f"Authorization: Bearer {root.token}"),
            *("--checks", CHECKS, "--phases", "examples,coverage,fuzzing", "--max-examples", EXAMPLES, "--seed", "1"),
            *("--exclude-operation-id", "stream_events"),  # which never ends
            *("--suppress-health-check", "all", "--request-timeout", "90"),
        ]
        program = Path(sys.executable).with_name("schemathesis")
        with (report := tmp_path / "report").open("w") as output:
            done = subprocess.run([program, *words], cwd=tmp_path, stdout=output, stderr=output)
        assert done.returncode == 0, report.read_text()[-20_000:]
        assert len(root.get("audit?everybody=true&limit=1000")["items"]) > 20, "it got past the door"
    assert [each for each in caplog.records if each.levelno >= logging.ERROR] == []
