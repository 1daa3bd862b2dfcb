"""Which files a run belongs to."""

import shutil
from pathlib import Path

import pytest

from brokerlab.scenarios.provenance import Provenance
from brokerlab.systems.table import load_scenario

FILES = {
    "s.yaml": """
        topology: {kind: sensor-field, positions: sites.csv}
        cluster: {broker: mosquitto, acl_file: acl}
        inputs: [data]
        workloads:
          - {kind: command, host: h1, run: [sh, -c, "./start.sh --log=out.txt"], env: {C: c.ini}}
          - {kind: command, host: h1, run: [python3, -m, shop.web]}
        """,
    "sites.csv": "kind,x,y\ngateway,0,0\nsensor,1,1\n",
    "acl": "",
    "c.ini": "",
    "out.txt": "",
    "data/a/b.bin": "",
    "start.sh": "node app.js",
    "app.js": "require('./lib/db')",
    "lib/db.js": "",
    "shop/__init__.py": "",
    "shop/web.py": "from prices import table",
    "prices.py": "table = open('prices.json')",
    "prices.json": "",
}


@pytest.fixture
def project(tmp_path):
    for name, text in {**FILES, "unused.py": "", "notes.txt": ""}.items():
        (tmp_path / "a" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "a" / name).write_text(text)
    return tmp_path / "a"


def provenance(folder, *overrides):
    return Provenance(load_scenario(folder / "s.yaml", overrides))


def test_the_files_that_keys_arguments_and_scripts_name_are_found(project):
    assert set(provenance(project).source["inputs"]) == FILES.keys() - {"s.yaml"}


def test_a_file_that_a_program_wrote_is_no_input_but_a_script_always_is(project):
    before = provenance(project)
    (project / "out.txt").write_text("written by the run")
    recorded = before.after_run()
    assert provenance(project).difference(recorded) is None
    (project / "prices.py").write_text("edited during the run")
    assert provenance(project).difference(before.after_run()) == "prices.py has changed"


def test_a_new_file_in_a_listed_folder_and_a_private_value_both_count(project):
    recorded = provenance(project).source
    assert "settings" in provenance(project, "workloads.0.env.C=other").difference(recorded)
    (project / "data/new").touch()
    assert provenance(project).difference(recorded) == "data/new has changed"


def test_neither_the_folders_place_nor_the_seed_counts(project, monkeypatch):
    recorded = provenance(project).source
    monkeypatch.chdir(shutil.copytree(project, project.parent / "b"))
    assert provenance(Path(), "seed=7").difference(recorded) is None
