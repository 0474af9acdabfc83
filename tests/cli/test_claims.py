import json
import subprocess
import sys

import cellmech as cm


def test_claims_print_without_a_model(random_study):
    code = "import sys; from cellmech.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code, "claims", random_study, "--format", "json"], capture_output=True, check=True
    )
    verdicts = {verdict["name"]: verdict for verdict in json.loads(done.stdout)}
    assert set(verdicts) == set(cm.claims.CLAIMS)
    assert set(verdicts["columns-draw-a-sawtooth"]["checks"][0]) == {"label", "value", "low", "high", "above"}
