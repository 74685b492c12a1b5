"""cqa-bot"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from cqa_runtime.cli.command import command_group
from cqa_runtime.cli.options import Report
from cqa_runtime.support.console import conclude
from cqa_runtime.support.errors import CqaError
from cqa_runtime.support.files import STDIO, open_packed, refuse_overwrite, write_json

_USUAL_CONFIG = Path("bot.toml")

Config = Annotated[Path, typer.Option(help="The bot's settings file.")]


def init(
    url: Annotated[str, typer.Argument(help="The address of a forum, a repository or a workspace.")],
    config: Config = _USUAL_CONFIG,
    platform: Annotated[str | None, typer.Option(help="Skip recognition: discourse, github or slack.")] = None,
    account: Annotated[str | None, typer.Option(help="The bot's own account, if the token does not tell.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Ask only in this category, label or channel.")
    ] = None,
) -> None:
    """Check the site and the token in CQA_SITE_TOKEN, and write a settings file."""
    from cqa_runtime.bot.starting import set_up

    site = set_up(url, config, platform, account, only or ())
    made = f"Wrote {config} for {site.address}, with the account {site.account}."
    conclude(made, "see what the bot would send", "cqa-bot", "run", "--once", *_naming(config))


def run(
    config: Config = _USUAL_CONFIG,
    once: Annotated[bool, typer.Option("--once", help="Poll once and stop.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Really send. Without this, messages are only shown.")] = False,
) -> None:
    """Follow the site, keep a model, and ask people about the questions that wait."""
    from cqa_runtime.bot.polling import Bot
    from cqa_runtime.bot.settings import read_settings

    with Bot(read_settings(config), live, show=typer.echo) as bot:
        if not once:
            bot.run()
        poll = bot.poll()
    if poll.failed and not poll.sent:
        raise CqaError(poll.sentence(live))
    if live:
        conclude(poll.sentence(live))
    else:
        conclude(f"{poll.sentence(live)} This was a dry run.", "go live", "cqa-bot", "run", "--live", *_naming(config))


def report(
    config: Config = _USUAL_CONFIG,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as a page.")] = None,
    report: Report = None,
) -> None:
    """Compare the questions that the bot worked on with the holdout, and show who was asked."""
    from cqa_runtime.bot.report import make_report
    from cqa_runtime.bot.report_text import as_html, as_text
    from cqa_runtime.bot.settings import read_settings
    from cqa_runtime.formats.outputs import output_format

    settings = read_settings(config)
    refuse_overwrite([config, settings.files.state, settings.files.model, settings.files.people], [html, report])
    output_format(html, ["html"])
    made = make_report(settings, datetime.now(UTC))
    if html:
        with open_packed(html) as page:
            page.write(as_html(made).encode())
    if report:
        write_json(report, made)
    typer.echo(as_text(made), err=STDIO in (str(html), str(report)))


def _naming(config: Path) -> list[object]:
    return [] if config == _USUAL_CONFIG else ["--config", config]


main = command_group(
    "Ask the right people about the questions that wait on a Discourse forum, a GitHub repository or Slack.",
    {"init": init, "run": run, "report": report},
)
