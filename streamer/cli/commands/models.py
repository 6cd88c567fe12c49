"""`streamer models`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli.options import CONNECTION_SETTINGS, with_settings
from streamer.cli.terminal import print_to_stderr
from streamer.errors import StreamerError, UsageError
from streamer.settings import Settings

if TYPE_CHECKING:
    from streamer.runtime.storage.model_registry import ModelInfo


@click.command()
@click.option("--pin", "pinned_id", metavar="ID", help="Make this model live, and stop refitting.")
@click.option("--rollback", is_flag=True, help="Pin the model before the live one.")
@click.option("--unpin", is_flag=True, help="Use the newest model again.")
@click.option("--save", "save_path", type=Path, metavar="FILE", help="Write the live model to a file, for --model.")
@with_settings(*CONNECTION_SETTINGS)
def command(settings: Settings, pinned_id: str | None, rollback: bool, unpin: bool, save_path: Path | None) -> None:
    """List a deployment's models, or pin, roll back or save one.

    Each is listed with its scores on held-out labels, and the matches that it added and withdrew when it went live.
    A model goes live without a restart, once every account is scored with it; `streamer send --wait` waits for that.
    """
    from streamer.runtime.admin.deployment import Deployment

    if sum((pinned_id is not None, rollback, unpin)) > 1:
        raise UsageError("give only one of --pin, --rollback and --unpin")
    with Deployment(settings) as deployment:
        if rollback:
            deployment.roll_back_model()
        elif pinned_id or unpin:
            deployment.pin_model(pinned_id or "")
        if save_path:
            try:
                save_path.write_bytes(deployment.read_live_model())
            except OSError as error:
                raise StreamerError(f"cannot write {save_path}: {error.strerror}") from None
            print_to_stderr(f"Wrote {save_path}")
        models = deployment.list_models()
    if not models:
        print_to_stderr("There are no models yet: a worker creates the first.")
    for model in models:
        click.echo(_format_model(model))


def _format_model(model: ModelInfo) -> str:
    training_time = datetime.fromtimestamp(model.trained, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    states = []
    if model.live:
        states.append("live")
    if model.pinned:
        states.append("pinned")
    columns = [
        f"{model.id:<16} {training_time}",
        model.method,
        f"{model.labels:>7,} labels",
        _format_scores(model.held_out_scores),
        f"matches +{model.added_match_count:,} -{model.withdrawn_match_count:,}",
        " ".join(states),
    ]
    return "  ".join(columns).rstrip()


def _format_scores(scores: dict[str, float]) -> str:
    if not scores:
        return "no held-out scores"
    return f"Hits@1 {scores['hits_at_1']:.3f}, log loss {scores['log_loss']:.3f} on {scores['labels']:,.0f} held out"
