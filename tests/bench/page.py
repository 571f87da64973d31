"""The HTML report of a simulated hang of 4,096 ranks: its size, and the time until it is drawn."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from browser import open_browser
from runner import BUILD, run_report

AFTER_NEXT_FRAME = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now())))"

with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
    page, times = Path(scratch, "report.html"), []
    subprocess.run([BUILD / "tests/generate", scratch, "4096", "2000", "3d"], check=True)
    run_report("--format=html", "-o", page, scratch)
    for _ in range(5):
        with open_browser() as browser:
            browser.get(page.as_uri())
            times.append(browser.execute_async_script(AFTER_NEXT_FRAME) / 1000)
    print(
        f"{page.stat().st_size / 1e6:.2f} MB, drawn after {statistics.median(times):.2f} s"
        f" ({min(times):.2f} to {max(times):.2f})"
    )
