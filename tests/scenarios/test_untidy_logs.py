"""A log as people really have it gets the answer of the clean one."""

import bz2
import gzip
import io
import json
import lzma
import re
import subprocess
import tarfile
import zipfile

import pytest
from runner import REPORT, ROOT, Report, run_report

pytestmark = pytest.mark.sim_only

SAMPLES = ROOT / "tests/samples"
LOGS = ["runs/skip/job.log", "runs/count/job.log", "runs/killed/job.log", "logs/loader.log"]
BAR = "\r 42%|####      | 42/100 [00:10<00:14]"


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines()).encode()


def wrapped(width):
    return each_line(lambda line: "\n".join(re.findall(f".{{1,{width}}}", line)))


def coloured(line):
    return re.sub(r'(\w+Error|"[^"]*"|Watchdog)', "\x1b[1;35m\\1\x1b[0m", line)


def in_a_zip(text):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("step/1_train.txt.gz", gzip.compress(text.encode()))
    return archive.getvalue()


def in_a_tar(text):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as writer:
        member = tarfile.TarInfo("logs/slurm-812.out")
        member.size = len(text.encode())
        writer.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


FORMS = {
    "crlf": each_line(lambda line: line + "\r"),
    "kubectl": each_line(lambda line: f"[pod/train-0/main] 2026-01-02T10:00:00.1234567Z {line}"),
    "srun": each_line(lambda line: f" 0: {line}"),
    "compose": each_line(lambda line: f"train-1  | {line}"),
    "quoted": each_line(lambda line: f"> {line}"),
    "no indentation": each_line(lambda line: re.sub(" +", " ", line).strip()),
    "colours": each_line(coloured),
    "progress bars": each_line(lambda line: BAR * 3 + line if line[:1] == "[" else line),
    "ranks in mid-line": lambda text: re.sub(r"\n(?=\[rank\d\]:\[)", "", text).encode(),
    "wrapped at 80": wrapped(80),
    "wrapped at 133": wrapped(133),
    "bug report": lambda text: f"### What happened\n\n```\n{text}```\n\nAny ideas?\n".encode(),
    "long": lambda text: ("step 1: loss 0.5\n" * 15400 + text).encode(),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "long utf-16": lambda text: ("\ufeff" + "\U0001f680 step\n" * 40000 + text).encode("utf-16-be"),
    "latin-1": lambda text: ("caf\xe9\n" + text).encode("latin-1"),
    "zeros": lambda text: b"\0" * 5000 + text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "zip": in_a_zip,
    "tar": in_a_tar,
}


def gist(report):
    return [(f["cause"], f["confidence"], f["summary"]) for f in report["findings"]]


def from_stdin(data):
    run = subprocess.run([REPORT, "-f", "json", "-"], input=data, capture_output=True, check=False)
    assert run.stdout, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("form", FORMS)
def test_untidy_log_as_a_file_and_on_standard_input(tmp_path, form):
    for log in LOGS:
        clean = gist(from_stdin((SAMPLES / log).read_bytes()))
        data = FORMS[form]((SAMPLES / log).read_text())
        (tmp_path / "saved").write_bytes(data)
        assert gist(json.loads(run_report("-f", "json", tmp_path / "saved").stdout)) == clean
        if form != "zeros":  # as a stream, those are an empty tar archive
            assert gist(from_stdin(data)) == clean != []


@pytest.mark.parametrize("form", ["crlf", "progress bars", "colours", "powershell", "long"])
def test_cited_line_is_the_files_own(form):
    data = FORMS[form]((SAMPLES / "runs/killed/job.log").read_text())
    cited = re.search(r"stdin:(\d+)", from_stdin(data)["findings"][0]["evidence"][0])
    lines = data.decode("utf-16" if form == "powershell" else "utf-8").split("\n")
    assert "exitcode: -9" in lines[int(cited[1]) - 1]


@pytest.mark.parametrize("log", LOGS)
def test_cut_off_paste_never_blames_another_rank_with_confidence(log):
    data = (SAMPLES / log).read_bytes()
    for cut in range(0, len(data), len(data) // 25):
        for part in (data[:cut], data[cut:]):
            run = subprocess.run([REPORT, "-fjson", "-"], input=part, capture_output=True)
            assert run.returncode in (1, 2, 3)
            for finding in json.loads(run.stdout)["findings"] if run.stdout else []:
                ranks = {culprit["rank"] for culprit in finding["culprits"]}
                assert finding["confidence"] == "possible" or ranks <= {1, None} or 1 in ranks


def test_file_for_each_rank(tmp_path):
    for line in (SAMPLES / "runs/skip/job.log").read_text().splitlines(keepends=True):
        with open(tmp_path / f"{line[1:6]}.err", "a") as file:
            file.write(line)
    Report(tmp_path).assert_finds("rank-absent", [1])


def test_pipe_from_the_shell():
    command = f"{REPORT} <(cat {SAMPLES}/runs/skip/job.log)"
    run = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
    assert "rank 1 never called all_reduce" in run.stdout


def test_warnings_of_one_length_are_not_taken_for_wrapped_lines(tmp_path):
    warning = "\nnode-a:70:70 [0] init.cc:1 NCCL WARN something that each rank says once\n"
    (tmp_path / "job.log").write_text(warning * 3 + "step 1\n")
    assert 'says once"' in Report(tmp_path / "job.log").first_screen


def test_code_and_reports_in_a_folder_are_no_logs(tmp_path):
    log = SAMPLES / "runs/shm/job.log"
    (tmp_path / "test_shm.py").write_bytes(log.read_bytes())
    for form in ("text", "json", "markdown"):
        run_report("-f", form, "-o", tmp_path / f"{form}.txt", log)
    assert run_report(tmp_path).returncode == 2


def test_traceback_of_some_other_program_is_not_recognised(tmp_path):
    (tmp_path / "pip.log").write_text(
        'Traceback (most recent call last):\n  File "setup.py", line 1, in <module>\nOSError: no\n'
    )
    run = run_report(tmp_path / "pip.log")
    assert (run.returncode, "no known message" in run.stderr) == (2, True)


def test_log_past_the_limit_is_refused_at_once(tmp_path):
    with open(tmp_path / "huge.log", "wb") as file:
        file.write(b"step 1\n" * 1000)
        file.truncate(65 << 30)
    run = run_report(tmp_path / "huge.log")
    assert (run.returncode, "a log of more than 64 GiB" in run.stderr) == (2, True)
