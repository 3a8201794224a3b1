"""The Tune page's state: which search it shows, and which of its heat maps."""

from dataclasses import dataclass

from workbench.model.profile import Search
from workbench.ui.view import View


@dataclass(frozen=True)
class TuneState:
    """What the user has chosen on the Tune page. Both indices wrap round."""

    search_index: int | None = None
    map_index: int = 0


def current_search(view: View) -> Search | None:
    """Return the search to show. By default it is the newest, of the selected target unless a search is running."""
    searches = view.listing.profile.searches
    index = view.page_state(TuneState).search_index
    if searches and index is not None:
        return searches[index % len(searches)]
    of_target = [search for search in searches if search.target == view.selected.target]
    candidates = of_target if of_target and not view.status.searching else searches
    return max(reversed(candidates), key=lambda search: search.date, default=None)
