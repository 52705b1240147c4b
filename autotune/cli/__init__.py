"""The `autotune` command. Each subcommand is a module, and imports what is slow only when it runs."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Callable, Sequence

import typer

from autotune.cli import bench, best, compile, model, record, report, show, tune

FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130

COMMANDS: dict[str, Callable[..., int | None]] = {
    "tune": tune.tune,
    "best": best.best,
    "bench": bench.bench,
    "show": show.show,
    "record": record.record,
    "compile": compile.compile_workloads,
    "report": report.report,
}

app = typer.Typer(
    help="Generate, tune and inspect softmax and broadcast kernels for this CPU or GPU.",
    epilog="Start with: autotune tune softmax --shape 1024,1024",
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _name, _command in COMMANDS.items():
    # Whatever follows the name of a recorded program is its own.
    app.command(_name, context_settings={"allow_interspersed_args": _name != "record"})(_command)
app.add_typer(model.app, name="model")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may hold letters that the locale lacks
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _tell("warning", message)
            command = typer.main.get_command(app)
            return int(command.main(arguments or ["--help"], "autotune", standalone_mode=False) or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except typer.TyperException as error:
        _tell("error", error.format_message())
        return BAD_USAGE
    except (ValueError, TypeError, OverflowError) as error:
        _tell("error", error)
        return BAD_USAGE
    except OSError as error:
        _tell("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return FAILED
    except (RuntimeError, ImportError, MemoryError) as error:
        _tell("error", error)
        return FAILED


def _tell(severity: str, message: object) -> None:
    print(f"autotune: {severity}:", *str(message).split(), file=sys.stderr)
