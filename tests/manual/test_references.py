"""Whatever the manual names exists, and it names every option."""

import itertools
import re
import tomllib

import pytest
import typer.main

from tests.manual.pages import PAGES, ROOT, has_placeholder, invocations, snippets, tokens
from workbench.cli.commands import app

GROUP = typer.main.get_command(app)
OPTIONS = {
    name: {"--help", *(option for param in command.params for option in param.opts if option.startswith("-"))}
    for name, command in {**GROUP.commands, "": GROUP}.items()
}
OTHER_TOOLS = {"--metrics", "--unbuffered", "--dump", "--clockwork", "--only", "--quick", "--ssh", "-c", "-run"}
OTHER_TOOLS |= {"-dlto", "-lineinfo", "-rdc"}
OPERANDS = {
    "run": ["heat.py"],
    "check": ["heat.py"],
    "compare": ["heat.py", "heat.py"],
    "tune": ["kernels.py:transpose"],
}


def anchors(page):
    titles = (title.content for opening, title in itertools.pairwise(tokens(page)) if opening.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_pictures_and_anchors_resolve(page):
    for link in filter(None, (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_leads_to_every_page():
    assert {ROOT / token.attrs["href"] for token in tokens(PAGES[0]) if "href" in token.attrs} >= set(PAGES[1:])


@pytest.mark.parametrize("command", OPTIONS)
def test_every_command_and_option_is_on_the_page_of_commands(command):
    spans = [token.content for token in tokens(ROOT / "docs/commands.md") if token.type == "code_inline"]
    assert any(f"{span} ".startswith(f"gpuwb {command}") for span in spans)
    assert OPTIONS[command] - {word for span in spans for word in span.split()} <= {"--help"}


@pytest.mark.parametrize("line", [line for line in snippets("gpuwb ") if has_placeholder(line)])
def test_a_synopsis_names_a_command_and_its_options(line):
    command = re.match(r"gpuwb ([a-z]*)", line)[1]
    assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line)) <= OPTIONS[command]


@pytest.mark.parametrize("text", [text for text in snippets("--?[a-z]") if text.split()[0] not in OTHER_TOOLS])
def test_an_option_exists_and_takes_the_value_shown(gpuwb, text):
    option, _, value = text.partition(" ")
    takers = [command for command, options in OPTIONS.items() if option in options]
    assert takers
    if value not in ("", "recording") and not has_placeholder(text) and takers[0] in OPERANDS:
        status, _, err = gpuwb(takers[0], *OPERANDS[takers[0]], *invocations(f"gpuwb {text}")[0], live=False)
        assert status == 0, err


@pytest.mark.parametrize("line", snippets(r"python (-m )?(benchmarks|docs)"))
def test_a_benchmark_exists_with_the_parts_named(line):
    name, *parts = line.removeprefix("python ").removeprefix("-m ").split()
    path = ROOT / name.removesuffix(".py").replace(".", "/")
    source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    assert [part for part in parts if re.fullmatch("[a-z-]+", part) and f'"{part}"' not in source] == []


def test_the_extras_and_files_named_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {re.search(r"\[(.*)\]", line)[1] for line in snippets(r'(pip install )?"\.\[')} <= extras.keys()
    paths = snippets(r"(workbench|tests|benchmarks|docs|sample_kernels|profiles|\.ci)/[\w./-]*$")
    assert [path for path in paths if not (ROOT / path).exists()] == []
