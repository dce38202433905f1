"""Commands that start something: the demo, the dashboard, HTTP and MCP; and their tokens."""

import os
import sys
from importlib.util import find_spec
from typing import Annotated

import typer

from trackrecord.cli import options as o
from trackrecord.cli.output import say, show, tell
from trackrecord.errors import Invalid

app = typer.Typer()
tokens = typer.Typer(help="Create, list and revoke the tokens of HTTP and MCP callers.")
Host = Annotated[str, typer.Option(help="The address to listen on.")]
AllowHost = Annotated[
    list[str] | None,
    typer.Option(help="A public host name that a proxy forwards. Repeat it for more."),
]
LOOPBACK = "127.0.0.1"
_LOOPBACK_NAMES = LOOPBACK, "localhost", "::1"


@app.command()
def dashboard(
    store: o.Store = o.DEFAULT_STORE,
    port: o.Port = 8501,
    host: Host = LOOPBACK,
    allow_writes: Annotated[
        bool,
        typer.Option(
            "--allow-writes",
            help="Allow imports, calibrations, decisions, reviews, labels and settlements.",
        ),
    ] = False,
    allow_host: AllowHost = None,
) -> None:
    """Open the dashboard. Beyond loopback, or behind a proxy, each visitor logs in with a token."""
    with o.opened(store, create=True):
        pass
    needs_token = host not in _LOOPBACK_NAMES or bool(allow_host)
    at_a_desk = sys.stdout.isatty() and (sys.platform != "linux" or "DISPLAY" in os.environ)
    settings = {
        "server.address": host,
        "server.port": port,
        "server.headless": not at_a_desk,
        "server.showEmailPrompt": False,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        "client.showErrorLinks": "false",
        "logger.hideWelcomeMessage": True,
        # `theme.primaryColor` would hold the app to the light theme.
        "theme.light.primaryColor": "#2f7ed8",
        "theme.dark.primaryColor": "#2f7ed8",
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    # Any web page can point its own name at loopback, so other names need a token, or are refused.
    names = [*_LOOPBACK_NAMES, *(allow_host or ())] if allow_host or not needs_token else ["*"]
    flags += [f"--server.allowedHosts={name}" for name in names]
    say(f"\nThe dashboard is at http://{host}:{port} (Ctrl-C stops it).")
    if needs_token:
        say("Visitors log in with a token from `trackrecord tokens create NAME --role analyst`.")
    script = find_spec("trackrecord.dashboards.app").origin  # type: ignore[union-attr]
    command = [sys.executable, "-P", "-m", "trackrecord.dashboards.serve", "run", str(script)]
    os.execv(sys.executable, [*command, *flags, "--", store, str(allow_writes), str(needs_token)])


@app.command()
def serve(
    store: o.Store = o.DEFAULT_STORE,
    port: o.Port = 8000,
    host: Host = LOOPBACK,
    rate: Annotated[
        int, typer.Option(min=1, help="Requests per second allowed to each caller.")
    ] = 500,
    refit_every: Annotated[
        int | None, typer.Option(min=1, help="Refit after this many outcomes.")
    ] = None,
) -> None:
    """Serve the HTTP API, described at /openapi.json."""
    import uvicorn

    from trackrecord.ledger.opening import open_ledger
    from trackrecord.server.http.app import create_app

    ledger = open_ledger(store, refit_every=refit_every)
    if len(ledger.embeddings.status()):
        ledger.embeddings.follow()
    if ledger.tokens.list().is_empty():
        say("There are no tokens yet; make one with `trackrecord tokens create NAME`.", err=True)
    uvicorn.run(
        create_app(ledger, rate),
        host=host,
        port=port,
        access_log=False,
        timeout_graceful_shutdown=5,
    )


@app.command()
def mcp(
    store: o.Store = o.DEFAULT_STORE,
    source: Annotated[
        str | None, typer.Option(help="Over stdio, the source that the model is.")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="TRACKRECORD_TOKEN", help="Over stdio, a source's or a reviewer's token instead."
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=o.LAST_PORT,
            help="Serve streamable HTTP at /mcp, where each caller sends its token.",
        ),
    ] = None,
    host: Host = LOOPBACK,
    allow_host: AllowHost = None,
) -> None:
    """Give a model its own history and the right to propose, or a reviewer its tools, over MCP."""
    from trackrecord.ledger.opening import open_ledger
    from trackrecord.server.mcp import server

    if port is not None and source:
        raise Invalid(
            "over HTTP a caller's token names its source, so leave out --source", "source"
        )
    if port is None and not (source or token):
        raise Invalid(
            "say which source the model is, with --source NAME or TRACKRECORD_TOKEN", "source"
        )
    ledger = open_ledger(store)
    if port is None:
        server.serve_stdio(ledger, source, token)
    else:
        server.serve_http(ledger, host, port, allow_host or ())


@tokens.command()
def create(
    name: Annotated[str, typer.Argument(help="For a source, the name that it proposes under.")],
    role: Annotated[
        str, typer.Option(help="source, app, measurer, reviewer, analyst or admin.")
    ] = "source",
    source: Annotated[
        list[str] | None,
        typer.Option(help="Limit an app to answering for this source. Repeat it for more."),
    ] = None,
    store: o.Store = o.DEFAULT_STORE,
    as_json: o.Json = False,
) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    with o.opened(store, create=True) as ledger:
        secret = ledger.tokens.create(name, role, sources=source or None)  # type: ignore[arg-type]
    tell({"name": name, "role": role, "token": secret}, as_json, secret)


@tokens.command("list")
def list_tokens(store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Every token's id, name and role."""
    with o.opened(store) as ledger:
        show(ledger.tokens.list(), as_json, empty="There are no tokens.")


@tokens.command()
def revoke(id: str, store: o.Store = o.DEFAULT_STORE, as_json: o.Json = False) -> None:
    """Revoke a token by its id. Running servers refuse it at once."""
    with o.opened(store) as ledger:
        ledger.tokens.revoke(id)
    tell({"revoked": id}, as_json, f"Token {id} is revoked.")
