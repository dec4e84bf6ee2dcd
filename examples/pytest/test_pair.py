"""Run `pytest` in this folder. The machines come up once, and go when the run ends."""


def test_a_file_travels_from_server_to_client(encamp_env, tmp_path):
    server, client = encamp_env.machines["server"], encamp_env.machines["client"]
    server.run("echo hello > note")
    server.get("note", tmp_path / "note")
    client.put(tmp_path / "note", "copy")
    assert client.run("cat copy").stdout == "hello\n"


def test_each_machine_has_its_own_home(encamp_env):
    homes = {machine.run("pwd").stdout for machine in encamp_env.select("all")}
    assert len(homes) == 2
