"""`rlkit export`."""

from pathlib import Path
from typing import Annotated

import typer

from rlkit.cli import loading
from rlkit.core.errors import SpecError


def export(
    source: loading.Source,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default an .onnx file beside the agent.")
    ] = None,
    mask: Annotated[
        bool | None,
        typer.Option(
            "--mask/--no-mask", help="Add an action_mask input. By default, if the agent learned with masks."
        ),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            "--env",
            metavar="ENV",
            help="For a Stable-Baselines3 archive: take images as this env gives them.",
        ),
    ] = None,
) -> None:
    """Write a saved agent as an ONNX graph, which runs with onnxruntime alone."""
    out = out or (source / "agent.onnx" if source.is_dir() else source.with_suffix(".onnx"))
    if out.suffix.lower() != ".onnx" or out.resolve() == source.resolve():
        raise SpecError(f"--out must be a new file that ends in .onnx, not {out}")
    from rlkit.envs import Recipe
    from rlkit.export.onnx import OUTPUTS, export_onnx

    agent = loading.load_agent(source, "cpu", "eager", None if env is None else Recipe(env))
    inputs = export_onnx(agent, out, mask=mask)
    print(f"Wrote {out}\nInputs: {', '.join(inputs)}\nOutputs: {', '.join(OUTPUTS)}")
