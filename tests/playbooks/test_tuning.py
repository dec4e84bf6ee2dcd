import pytest

from encamp.playbooks.tuning import environment_for


@pytest.mark.parametrize(
    ("setting", "variables", "expected"),
    [
        ("", {}, "~/.ansible/plugins/callback"),
        ("", {"ANSIBLE_HOME": "/opt/ansible"}, "/opt/ansible/plugins/callback"),
        ("home = own", {}, "FOLDER/own/plugins/callback"),
        ("callback_plugins = hooks ; a comment", {}, "FOLDER/hooks"),
        ("callback_plugins = $SHARED/hooks", {}, "$SHARED/hooks"),
        ("callback_plugins = hooks", {"ANSIBLE_CALLBACK_PLUGINS": "/opt/hooks"}, "/opt/hooks"),
    ],
)
def test_the_users_search_path_follows_ours(tmp_path, monkeypatch, setting, variables, expected):
    for name in ("ANSIBLE_HOME", "ANSIBLE_CONFIG", "ANSIBLE_CALLBACK_PLUGINS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "ansible.cfg").write_text(f"[defaults]\n{setting}\n")
    ours, theirs, *_ = environment_for(tmp_path, [])["ANSIBLE_CALLBACK_PLUGINS"].split(":")
    assert ours.endswith("for_ansible/callback")
    assert theirs == expected.replace("FOLDER", str(tmp_path))
