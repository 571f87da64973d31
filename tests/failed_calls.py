"""The property that no failure goes unmentioned, judged from `--events` and not from the rules."""

import json
import re
from collections import defaultdict
from datetime import datetime

EVENT = re.compile(r"(\S+)Z rank=\S+ host=(.*?) pid=(\d+) (.*)")
FAILED_CALL = re.compile(r", by (?P<library>[^,:]*)[^:]*: (?P<error>.*?) host_us=.* state=failed")
LIBRARY_ERROR = re.compile(r"ERROR (\d+) from")
USUAL_PROBE = re.compile(r", by libcuda|/sglang_loads_")  # these fail in every run
WENT_WELL = re.compile(r"state=(returned|started|completed)")


def unrecovered(events):
    """The errors after which a process did nothing else that went well, by their words."""
    if "state=failed" not in events and "ERROR" not in events:
        return set()
    failures, went_on = defaultdict(list), defaultdict(float)
    for match in filter(None, map(EVENT.match, events.splitlines())):
        process, what = match.group(2, 3), match[4]
        lasted = re.search(r"host_us=([\d.]+)", what)
        began = datetime.fromisoformat(match[1]).timestamp()
        ended = began + (float(lasted[1]) / 1e6 if lasted else 0)
        call, error = FAILED_CALL.search(what), LIBRARY_ERROR.match(what)
        if call and not USUAL_PROBE.search(what):
            failures[process].append((ended, call["error"]))
        elif error:
            failures[process].append((ended, f"error {error[1]}"))
        elif what == "EXIT with status 0":
            went_on[process] = float("inf")
        elif WENT_WELL.search(what):
            went_on[process] = max(went_on[process], ended)
    return {
        words for process, own in failures.items() for at, words in own if at > went_on[process]
    }


def unmentioned(report, events):
    """`report` is the parsed JSON of the same job."""
    if report["verdict"] in ("healthy", "waiting"):
        return set()
    evidence = [finding["evidence"] for finding in report["findings"]]
    said = json.dumps([evidence, report["unexplained"], report["consequences"]], ensure_ascii=False)
    return {words for words in unrecovered(events) if words not in said}
