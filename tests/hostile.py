"""A hung job whose host names, paths, function names and error texts are out to be markup."""

from runner import JOBS
from tracefile import TraceFile

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;*a*[b](c)`|]]>"
ESCAPE = "\x1b]0;title\x07\x1b[31m"


def hostile_traces(python_job, env, tmp_path):
    script = tmp_path / "hostile_job.py"
    script.write_text(f"""
import sys
sys.path.insert(0, {str(JOBS)!r})
from common import IS_ODD, ready
from ctypes_job import step
import time
def stay():
    time.sleep(3600)
name = {MARKUP + ESCAPE!r}
stay.__code__ = stay.__code__.replace(co_name=name, co_filename="/srv/" + name + "\\udcff.py")
if sys.version_info >= (3, 11):
    stay.__code__ = stay.__code__.replace(co_qualname=name)
step()
ready()
stay() if IS_ODD else step()
""")
    job = python_job(script, "-", env={**env, "NCCLWATCH_RUN": MARKUP}).await_stall()
    job.await_report(lambda report: "onerror" in report.where)
    job.kill()
    for path in job.traces.glob("*.nwtrace"):
        trace = TraceFile(path.read_bytes())
        trace["host"] = b"\xff\xc3\n" + (MARKUP + ESCAPE[-5:]).encode()
        trace["first_stall_text"] = (ESCAPE + MARKUP).encode() + b"\xfe\r\n::error::x"
        path.write_bytes(trace.data)
    return job.traces
