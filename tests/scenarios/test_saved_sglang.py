"""A redacted bundle of SGLang 1.0.1, which hung by itself on an H100 as it started."""

import subprocess

import pytest
from runner import COMMAND, SAMPLES, Report

pytestmark = pytest.mark.sim_only
BUNDLE = SAMPLES.parent / "sglang-deadlock.tar.gz"


def test_one_rank_does_without_symmetric_memory():
    """Rank 1 waits in its rendezvous, and rank 0 has fallen back to NCCL."""
    report = Report(BUNDLE)
    report.assert_finds("deadlock", [0, 1], "likely")
    assert "in create_state" in report.where
    assert "symmetric memory's `rendezvous`" in report.fix
    assert report.json["unexplained"] == []


def test_redaction_does_not_take_a_key_for_a_path(tmp_path):
    subprocess.run(
        [COMMAND, "collect", "--redact", "-o", tmp_path / "again.tar.gz", BUNDLE], check=True
    )
    assert "0//3//CUDASymmetricMemory/0/0" in Report(tmp_path / "again.tar.gz").json["summary"]
