"""The pages. A new one gets its tab and its number key by being added to `PAGES`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.ui.pages.page import Page

# Each page's module, and its class. The first frame imports only its own.
PAGES = {
    "overview": "Overview",
    "kernel": "KernelPage",
    "source": "SourcePage",
    "advice": "AdvicePage",
    "limits": "LimitsPage",
    "program": "ProgramPage",
    "compare": "ComparePage",
    "tune": "TunePage",
}


def page_class(name: str) -> "type[Page]":
    """Import a page's module and return its class."""
    found: type[Page] = getattr(importlib.import_module(f"{__name__}.{name}"), PAGES[name])
    return found
