import textwrap

import pytest

from encamp.errors import InputError
from encamp.spec import references
from encamp.spec.blueprint import compile_manifest
from encamp.spec.catalog import Catalog
from encamp.spec.manifest import Source
from encamp.ssh import keys


class Folder:
    """Compiles files in this process. No provider is ever called."""

    def __init__(self, path):
        self.path = path
        self.catalog = Catalog(path / "state")

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def manifest(self, content, **given):
        self.write("encamp.yaml", content)
        return Source(None).manifest(given, {})

    def compiled(self, manifest, **options):
        return compile_manifest(
            manifest, self.catalog, lambda path, rsa: keys.public_half(path) if path else "own key", **options
        )

    def blueprint(self, content, **given):
        return self.compiled(self.manifest(content, **given))

    def graph(self, content, **given):
        return self.blueprint(content, **given).graph({})

    def spec(self, content, key="machines.a", **given):
        """As the provider will see it, but for references to other resources."""
        return references.literal(self.graph(content, **given)[key].spec)

    def problems(self, content, **given):
        with pytest.raises(InputError) as caught:
            self.blueprint(content, **given)
        return caught.value.problems

    def problem(self, content, **given):
        problems = self.problems(content, **given)
        assert len(problems) == 1, "\n".join(map(str, problems))
        return problems[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("CONTAINER_HOST", raising=False)
    made = Folder(tmp_path)
    made.write("site.yml", "- hosts: all\n")
    return made
