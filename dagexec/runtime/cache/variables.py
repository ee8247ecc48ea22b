"""The environment variables that a task depends on: all but those of a session or a slot."""

import re
from collections.abc import Collection, Mapping
from fnmatch import translate

from dagexec.model.resources import DEVICES_VARIABLE, THREAD_VARIABLES

_OF_A_SESSION = (
    *("PWD", "OLDPWD", "_", "SHLVL", "TMPDIR", "HOSTNAME", "DAGEXEC_*", "PYTEST_CURRENT_TEST"),
    *("TERM", "TERM_*", "COLORTERM", "COLUMNS", "LINES", "LS_COLORS", "PS1", "GPG_TTY"),
    *("SSH_*", "TMUX*", "STY", "WINDOW", "WINDOWID", "DISPLAY", "XAUTHORITY", "DBUS_*"),
    *("XDG_SESSION_*", "XDG_RUNTIME_DIR", "XPC_*", "SECURITYSESSIONID"),
    *("ITERM_*", "VSCODE_*", "WT_*", "KITTY_*", "KONSOLE_*", "GNOME_TERMINAL_*"),
    *("WEZTERM_*", "ALACRITTY_*", "TERMINATOR_*", "ZELLIJ*", "WSL_INTEROP", "JPY_*"),
    *("STARSHIP_SESSION_KEY", "ATUIN_*", "LaunchInstanceID", "SUDO_COMMAND"),
    *("INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "NOTIFY_SOCKET"),
    *("MEMORY_PRESSURE_*", "SUPERVISOR_PROCESS_NAME"),
    *("KUBERNETES_*", "POD_*", "ECS_CONTAINER_METADATA_*", "ECS_AGENT_URI", "DYNO"),
)
"""These tell one terminal, service or container from the next, and count only when named."""
_OF_A_SLOT = frozenset({DEVICES_VARIABLE, *THREAD_VARIABLES})
"""These differ from one slot or worker to the next. A task's own `env` is in its key anyway."""
_is_of_a_session = re.compile("|".join(map(translate, _OF_A_SESSION))).match


def chosen(
    environment: Mapping[str, str], named: Collection[str], *, takes_all: bool
) -> list[tuple[str, str]]:
    """Return the variables that count, and their values."""
    return sorted(
        (name, value)
        for name, value in environment.items()
        if name not in _OF_A_SLOT
        if name in named or (takes_all and not _is_of_a_session(name))
    )
