import pytest

from dagexec.errors import UsageError
from dagexec.server.tokens import User, configured_tokens

FIRST, SECOND = "0123456789abcdefghij", "jihgfedcba9876543210"


def test_the_variable_lists_tokens_with_their_users_and_roles(monkeypatch):
    monkeypatch.setenv("DAGEXEC_TOKENS", f"{FIRST}:ci:operator, {SECOND}:ada:admin,")
    tokens = configured_tokens(None)
    assert tokens.user(FIRST) == User("ci", "operator")
    assert tokens.user(SECOND) == User("ada", "admin")
    assert [tokens.user(it) for it in ("", FIRST[:-1], FIRST + "0")] == [None] * 3


def test_a_file_replaces_the_variable_and_may_have_comments(monkeypatch, tmp_path):
    monkeypatch.setenv("DAGEXEC_TOKENS", f"{FIRST}:ci:operator")
    (tmp_path / "tokens").write_bytes(f"\ufeff# on call\r\n\r\n{SECOND}:ada:admin\r\n".encode())
    tokens = configured_tokens(tmp_path / "tokens")
    assert (tokens.user(FIRST), tokens.user(SECOND)) == (None, User("ada", "admin"))


def test_an_empty_variable_configures_nothing(monkeypatch):
    monkeypatch.setenv("DAGEXEC_TOKENS", " ")
    assert configured_tokens(None) is None


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("hunter2:ci:admin", "too weak"),
        (":ci:admin", "too weak"),
        ("ab" * 20 + ":ci:admin", "too weak"),
        (f"{SECOND} é:ci:admin", "made of letters"),
        (f"{FIRST}:ada:admin", "listed twice"),
        (SECOND, "token:user:role"),
        (f"{SECOND}::admin", "user must not be blank"),
        (f"ci:admin:{SECOND}", "viewer, operator or admin"),
    ],
)
def test_a_bad_entry_is_named_by_its_place_and_never_quoted(monkeypatch, entry, complaint):
    monkeypatch.setenv("DAGEXEC_TOKENS", f"{FIRST}:ci:viewer,{entry}")
    with pytest.raises(UsageError, match=f"DAGEXEC_TOKENS, entry 2: .*{complaint}") as raised:
        configured_tokens(None)
    assert not any(token in str(raised.value) for token in (FIRST, SECOND, "hunter2"))


def test_a_file_that_is_missing_or_lists_nothing_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        configured_tokens(tmp_path / "tokens")
    (tmp_path / "tokens").write_text("# nobody\n")
    with pytest.raises(UsageError, match="lists no token"):
        configured_tokens(tmp_path / "tokens")
