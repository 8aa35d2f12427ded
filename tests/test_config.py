import re
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from p2pgrid import cli
from p2pgrid.agent.config import NodeConfig
from p2pgrid.agent.enrolment import DEFAULT_SETTINGS, create_grid, enrol
from p2pgrid.files import toml
from p2pgrid.model.errors import UserError
from p2pgrid.model.settings import GridSettings
from p2pgrid.scenario.config import load
from p2pgrid.source import resolve
from p2pgrid.swarm.config import SwarmConfig

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "configs"
CLOUDS = '[clouds]\nfeatures = ["no2"]\n'


def test_the_examples_say_what_the_commands_write_and_do():
    assert (CONFIGS / "grid.toml").read_text().endswith(toml.render(DEFAULT_SETTINGS))
    node = toml.load(CONFIGS / "node.toml", NodeConfig)
    assert (CONFIGS / "node.toml").read_text().endswith(toml.render(node))
    assert load(CONFIGS / "swarm.toml", SwarmConfig, {}) == load(None, SwarmConfig, {})


def test_help_and_the_manual_list_every_command_in_the_same_sections():
    printed = CliRunner().invoke(cli.app, ["--help"]).output
    in_help = {
        title: set(re.findall(r"^  (\w+)  ", rows, re.M))
        for title, rows in re.findall(r"^(?!Options)(.+):\n((?:  .+\n)+)", printed, re.M)
    }
    manual = (ROOT / "docs/commands.md").read_text()
    in_manual = {
        title: set(re.findall(r"`([a-z]+)[ `]", " ".join(re.findall(r"^\|[^|]+", rows, re.M))))
        for title, rows in re.findall(r"^\| (.+) \| \|\n((?:\|.+\n)+)", manual, re.M)
    }
    assert in_help == in_manual
    commands = get_command(cli.app).commands
    assert set().union(*in_help.values()) == {n for n in commands if not commands[n].hidden}


def test_every_link_between_pages_leads_to_a_file_and_a_heading():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    broken, linked = [], set()
    for page in pages:
        for name, anchor in re.findall(r"]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked.add(file := (page.parent / name if name else page).resolve())
            if not file.exists() or (anchor and anchor not in anchors_of(file)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
    assert linked >= {page.resolve() for page in pages[1:]}


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text().lower(), re.M)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_a_grid_whose_gateway_has_not_run_here_says_why_it_has_no_warehouse(tmp_path):
    create_grid(tmp_path)
    enrol(tmp_path, "hub", "gateway")
    with pytest.raises(UserError, match="hub has not run yet, or runs on another machine"):
        resolve(str(tmp_path))
    assert resolve(str(tmp_path), may_be_new=True) == tmp_path / "warehouse.db"


def test_options_override_a_swarms_file_whose_paths_are_its_own(tmp_path):
    (tmp_path / "swarm.toml").write_text('data = "in.csv"\n[clouds]\nk = 5\niens = 4')
    options = {"gateways": None, "clouds": {"k": 2, "iens": None}}
    config = load(tmp_path / "swarm.toml", SwarmConfig, options)
    assert (config.data, config.gateways) == (str(tmp_path / "in.csv"), 1)
    assert (config.clouds.k, config.clouds.iens, config.clouds.window) == (2, 4, "all")


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (
            GridSettings,
            CLOUDS + "k = 0",
            "clouds.k cannot be 0. How many clouds to find, from 1 to 32",
        ),
        (GridSettings, CLOUDS + 'k = "3"', "clouds.k cannot be '3'. How many"),
        (GridSettings, CLOUDS + "ienz = 1", "'clouds.ienz' is not a setting. Did you mean iens?"),
        (GridSettings, CLOUDS + 'method = "best"', "clouds.method cannot be 'best'. \"waves\""),
        (GridSettings, CLOUDS + 'window = "soon"', "clouds.window cannot be 'soon'. The span"),
        (GridSettings, CLOUDS + 'window = "all"', 'clouds.window can be "all" only in a swarm'),
        (GridSettings, CLOUDS + 'every = "1h"', "clouds: every must be"),
        (GridSettings, CLOUDS + "delta = nan", "clouds.delta cannot be nan"),
        (GridSettings, CLOUDS + "scale = {no2 = -1}", "clouds.scale cannot be {'no2': -1}. What"),
        (GridSettings, CLOUDS + "scale = {n02 = 1}", "clouds.scale has 'n02'"),
        (GridSettings, '[clouds]\nfeatures = ["dust"]', "'dust', which is not one of no, no2"),
        (GridSettings, '[clouds]\nfeatures = ["no2", "NO2"]', "features names a quantity twice"),
        (GridSettings, "", "clouds is missing. A [clouds] table"),
        (GridSettings, "version = 2\n" + CLOUDS, "version cannot be 2. The version of this file"),
        (NodeConfig, 'listen = "tcp://a"', "listen = 'tcp://a' is not HOST or HOST:PORT"),
        (NodeConfig, "position = [200, 0]", "position must be [latitude, longitude]"),
        (NodeConfig, 'position = "here"', "position cannot be 'here'. [latitude, longitude]"),
        (NodeConfig, "zzz = 1", "'zzz' is not a setting. The settings here are version, listen"),
        (NodeConfig, "[quality]\nmetered = true", "metered belongs above the file's first [table]"),
        (NodeConfig, '[[seeds]]\naddress = "a"', "seeds[0].key is missing. Its link key"),
        (NodeConfig, '[[seeds]]\naddress = "a"\nkey = "b"', "seeds[0]: key must be 64 hex"),
        (NodeConfig, '[[sensors]]\ndriver = "x"', "sensors[0].driver cannot be 'x'. [[sensors]]"),
        (NodeConfig, '[[sensors]]\nfile = "x"', "sensors[0].driver is missing. [[sensors]]"),
        (NodeConfig, '[[sensors]]\ndriver = "replay"', "sensors[0].file is missing. The path"),
        (NodeConfig, "listen = ", "is not valid TOML: Invalid value"),
        (NodeConfig, "a = " + "[" * 5000, "is not valid TOML"),
        (NodeConfig, "#" * 2_000_000, "is over 1 MiB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_wrong_config_names_the_file_the_key_and_what_would_be_right(
    tmp_path, kind, text, expected
):
    path = tmp_path / "wrong.toml"
    path.write_text(text)
    with pytest.raises(UserError) as error:
        toml.load(path, kind)
    assert str(error.value).startswith(str(path))
    assert expected in str(error.value)
