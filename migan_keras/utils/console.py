"""Messages and progress bars. They go to standard error; standard output is for results."""

from rich import progress
from rich.console import Console

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def log_message(message: str) -> None:
    """Prints `message` to standard error, replacing the surrogates of undecodable file names."""
    console.print(message.encode(errors="replace").decode())


def create_progress_bar() -> progress.Progress:
    """Returns a progress bar that is shown only on a terminal, and is erased on completion."""
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
