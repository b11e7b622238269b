import io
from types import SimpleNamespace

import pytest
from rich.console import Console

from orchestration.console import progress_bar


@pytest.fixture
def shown(monkeypatch):
    """What a bar prints for (seconds, amount done) out of 100."""

    def show(moments, terminal, **arguments):
        console = Console(file=(output := io.StringIO()), force_terminal=terminal, width=100)
        with progress_bar.ProgressBar(console, **arguments) as bar:
            for seconds, done in moments:
                monkeypatch.setattr(progress_bar, "time", SimpleNamespace(monotonic=lambda now=seconds: now))
                bar("Reading [a]", done, 100)
        return output.getvalue()

    return show


def test_a_log_gets_a_line_now_and_then_with_the_time_left_at_the_pace_so_far(shown):
    moments = [(0, 20), (10, 22), (40, 30), (50, 31), (80, 60), (200, 100)]
    assert shown(moments, terminal=False, seconds_between_lines=30).splitlines() == [
        "Reading [a]: 30%, about 5 min left",
        "Reading [a]: 60%, about 80 s left",
    ]


def test_a_terminal_gets_a_bar_unless_the_work_is_quick(shown, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert shown([(0, 0), (0.5, 100)], terminal=True) == ""
    output = shown([(0, 0), (10, 50)], terminal=True)
    assert "━" in output
    assert "Reading [a]: 50%, about 10 s left" in output
