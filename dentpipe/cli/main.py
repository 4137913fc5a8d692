"""The `dentpipe` command."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer, echo

from dentpipe import __version__
from dentpipe.cli.error_messages import format_error
from dentpipe.cli.output import print_stderr


def create_app() -> Typer:
    """Importing the commands loads the tasks, so an invalid entry point raises here."""
    from dentpipe.cli import lifecycle, onboarding, predict, reports, run, simulate, status, up

    app = Typer(
        name="dentpipe",
        help="Teeth and caries from dental CBCT and X-rays. Not a medical device.",
        callback=_define_global_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    commands: dict[str, Callable[..., None]] = {
        "predict": predict.predict_scans,
        "run": run.run_pipeline,
        "up": up.start_servers,
        "status": status.show_status,
        "checks": reports.show_checks,
        "report": reports.write_report,
        "simulate": simulate.simulate_cohort,
        "pull": onboarding.pull_from_pacs,
        "export": onboarding.export_results,
        "lookup": onboarding.look_up_id,
        "forget": onboarding.forget_patient,
        "train": lifecycle.train_challenger,
        "evaluate": lifecycle.evaluate_version,
        "promote": lifecycle.promote_version,
        "rollback": lifecycle.rollback_champion,
        "models": lifecycle.list_models,
        "prune": lifecycle.prune_home,
    }
    for name, command in commands.items():
        app.command(name)(command)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        echo(f"dentpipe {__version__}")
        raise Exit


def _define_global_options(
    _: Annotated[bool, Option("--version", callback=_print_version, description="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(10_000)  # Collections during imports and at exit otherwise cost about a second.
    atexit.register(gc.freeze)
    try:
        create_app()(prog_name="dentpipe")
    except Exception as error:
        if not (message := format_error(error)):
            raise
        print_stderr(f"Error: {message}")
        sys.exit(1)
