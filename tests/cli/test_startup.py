import subprocess
import sys


def test_help_and_import_load_nothing_heavy():
    code = "import sys, cellmech.pytest_plugin, cellmech.cli as cli; cli.main(['study', '--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    assert "--preset" in loaded and not {"torch", "numpy", "xarray", "plotly", "pandas"} & set(loaded)


def test_a_ctrl_c_that_lands_in_a_finaliser_still_stops_the_command():
    code = """
import signal, time
from cellmech.cli import app, main

class Unlucky:
    def __del__(self):
        raise KeyboardInterrupt

@app.command()
def wait():
    Unlucky()
    for _ in range(3000):
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)
raise SystemExit(main(["wait"]))
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.returncode == 130 and "Traceback" not in ended.stderr
