"""The command that says what works on a model."""

import json
from typing import Annotated

from typer import Argument, Exit, Option

from cellmech.cli import options
from cellmech.errors import check_choice


def check(
    model: Annotated[str, Argument(help="A name on the Hugging Face hub, or a folder.")],
    format: Annotated[str, Option(help="table or json.")] = "table",
    revision: options.Revision = None,
    backend: options.Backend = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
    trust_remote_code: options.Trust = False,
) -> None:
    """Say what works on a model: its engine, each readout's check, the steps that do not apply, and its accuracy."""
    check_choice("--format", format, ("table", "json"))

    from cellmech.engine.backends.loading import load_model
    from cellmech.study.checkup import check_model, checkup_text

    loaded = load_model(model, backend, device, dtype, revision=revision, trust_remote_code=trust_remote_code)
    checkup = check_model(loaded)
    print(json.dumps(checkup, indent=1) if format == "json" else checkup_text(checkup))
    if checkup["failed"]:
        raise Exit(1)
