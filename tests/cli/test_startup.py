import subprocess
import sys


def test_help_and_import_load_nothing_heavy():
    code = "import sys, cellmech.pytest_plugin, cellmech.cli as cli; cli.main(['study', '--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout.split()
    assert "--preset" in loaded and not {"torch", "numpy", "xarray", "plotly", "pandas"} & set(loaded)
