"""The `setu` command. Commands, and the core, are imported only when one is used."""

from __future__ import annotations

import os
import pkgutil
import signal
import sys
import threading
import traceback
from typing import Any

import click

import setu_pipelines
from setu_pipelines.cli.output import say, wording
from setu_pipelines.hooks import load_hooks


class LazyCommand(click.Command):
    """Stands in `setu --help` for the command at `path`, "module:name", which loads on use."""

    def __init__(self, name: str, path: str, short_help: str) -> None:
        super().__init__(name, short_help=short_help)
        self._path = path

    def load(self) -> click.Command:
        command: click.Command = pkgutil.resolve_name(self._path)
        return command


_COMMANDS = [
    ("copy", "copy", "Copy tables or files from a source to a destination."),
    ("verify", "verify", "Compare a source and a destination by value."),
    ("discover", "sources", "Show a source's streams, columns and keys."),
    ("test", "sources", "Check that a connection works."),
    ("run", "copy", "Run a pipeline."),
    ("validate", "documents", "Check a pipeline without moving data."),
    ("preview", "documents", "Show a pipeline's first rows after each step."),
    ("lineage", "lineage", "Show where each column or row came from."),
    ("schema", "documents", "Print the JSON Schema of pipeline documents."),
    ("pipelines", "saved", "Save pipelines, and look through them."),
    ("connections", "saved", "Save connections under short names."),
    ("runs", "runs", "List past runs, and resume unfinished ones."),
    ("verifications", "verify", "List what `setu verify` has found."),
    ("state", "state", "Show and change watermarks and checkpoints."),
    ("cdc", "cdc", "End a change capture."),
    ("rejects", "rejects", "List quarantined rows, and replay them."),
    ("plugins", "plugins", "List connectors, steps and templates, or start your own."),
]
_BUILT_IN: dict[str, click.Command] = {
    name: LazyCommand(name, f"setu_pipelines.cli.{module}:{name}", line)
    for name, module, line in _COMMANDS
}
# The main commands that a small install lacks.
_ADDED_BY = {
    "migrate": "setu-migrate",
    **dict.fromkeys(("serve", "worker", "agent", "health", "schedules", "jobs"), "setu-server"),
}
# What other tools call things.
_KNOWN_AS = {
    **dict.fromkeys(("sync", "replicate", "load", "export", "import"), "copy"),
    **dict.fromkeys(("diff", "compare"), "verify"),
    **dict.fromkeys(("--table", "--tables", "--collection", "--sheet"), "--stream"),
    **dict.fromkeys(("--primary-key", "--pk"), "--key"),
    **dict.fromkeys(("--update-key", "--replication-key", "--incremental"), "--cursor"),
    **dict.fromkeys(("--delimiter", "--encoding"), "--source-option"),
    "--columns": "--select",
    "--filter": "--where",
    "--sql": "--query",
}


class _Setu(click.Group):
    def _all_commands(self, ctx: click.Context) -> dict[str, click.Command]:
        if "setu.commands" not in ctx.meta:
            manager, failures = ctx.obj.extensions if ctx.obj else load_hooks()
            for failure in failures:
                click.echo(f"warning: {failure}", err=True)
            added = {each.name: each for some in manager.hook.setu_commands() for each in some}
            ctx.meta["setu.commands"] = _BUILT_IN | added | _BUILT_IN  # these come first, and win
        return dict(ctx.meta["setu.commands"])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._all_commands(ctx))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        found = _BUILT_IN.get(cmd_name) or self._all_commands(ctx).get(cmd_name)
        return found.load() if isinstance(found, LazyCommand) else found

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not ctx.resilient_parsing and self.get_command(ctx, args[0]) is None:
            from setu import install_command, redact, suggest  # noqa: PLC0415 (start-up time)

            if name := _ADDED_BY.get(args[0]):
                ctx.fail(f"{args[0]} needs {name}; install it with: {install_command(name)}")
            hint = suggest(_KNOWN_AS.get(args[0], args[0]), self.list_commands(ctx))
            hint = hint if hint.startswith("did you") else "`setu --help` lists them"
            ctx.fail(f"no command {redact(args[0])!r}; {hint}")
        found = super().resolve_command(ctx, args)
        ctx.meta["setu.command"] = found[1]
        return found

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = self._all_commands(ctx).items()
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(70)) for name, each in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["setu.debug"] = "--debug" in args  # it may stand anywhere
        return super().parse_args(ctx, [each for each in args if each != "--debug"])

    def invoke(self, ctx: click.Context) -> Any:
        workspace = ctx.with_resource(ctx.ensure_object(setu_pipelines.Workspace))
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            message = workspace.redact(error.format_message())
            if isinstance(error, click.NoSuchOption) and error.ctx:
                own = _KNOWN_AS.get(error.option_name)
                if own and any(own in each.opts for each in error.ctx.command.params):
                    message = f"No such option {error.option_name!r}. Did you mean {own!r}?"
            if "unexpected extra argument" in message:
                message += "\nPut quotes around a pattern such as '*.csv', or a value with spaces."
            raise click.UsageError(message, error.ctx) from None
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except Exception as error:
            ctx.exit(_report(workspace, error, ctx.meta["setu.debug"]))


def _report(workspace: setu_pipelines.Workspace, error: Exception, debug: bool) -> int:
    import setu  # noqa: PLC0415 (start-up time)

    if debug:
        click.echo(workspace.redact("".join(traceback.format_exception(error))), err=True)
    message = wording()(workspace.explain(error))
    if not debug and not isinstance(error, setu.SetuError):
        message += "\nthis was not expected; add --debug for a traceback"
    wrong = isinstance(error, setu.ConfigError) and error.stats is None
    if wrong and len(error.args) > 1:
        message = f"{len(error.args)} problems\n{message}"
    say("error: " + message.replace("\n", "\n  "))
    return 2 if wrong else 1


@click.group("setu", cls=_Setu, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="setu-pipelines", message="setu %(version)s")
@click.option("--debug", is_flag=True, expose_value=False, help="Show a traceback on an error.")
def main() -> None:
    """Move data between databases, files and APIs: exactly, once and fast.

    \b
      setu copy orders.csv sqlite:///shop.db
      setu copy postgresql://me@host/shop exports/ --stream orders
      setu run orders.yaml
    """
