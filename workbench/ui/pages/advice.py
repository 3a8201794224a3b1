"""What to change in a kernel, the changes that have been tried, and the patch that holds the best."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from workbench.model.errors import WorkbenchError
from workbench.model.fixes import Patch
from workbench.model.formatting import join_names, plural
from workbench.report.components.fixes import describe_results
from workbench.ui.pages.advice_state import (
    current_patch,
    explain_no_fixing,
    is_applied,
    is_being_fixed,
    list_ticked_keys,
    needs_rebuild,
    with_fixes_in_sight,
    with_next_fix,
    with_patch_applied,
    with_tick_toggled,
)
from workbench.ui.pages.host_state import with_host_line
from workbench.ui.pages.page import DetailPage
from workbench.ui.pages.source_state import SourceState
from workbench.ui.panels.findings import FINDINGS
from workbench.ui.panels.patch import PATCH
from workbench.ui.panels.shares import STALLS
from workbench.ui.panels.source import PYTHON_AT_FINDING
from workbench.ui.panels.what_if import WHAT_IF
from workbench.ui.sources import LiveSource
from workbench.ui.view import View
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel, can_rebuild


class AdvicePage(DetailPage):
    """The selected kernel's findings, fixes, what-ifs and stall reasons."""

    SCOPED_CSS = False
    DEFAULT_CSS = """
    #evidence { layout: horizontal; height: 7; }
    .short .with-patch #evidence { height: 6; }
    .tall #evidence, .tall .with-patch #evidence { height: 12; }
    .narrow #stalls { min-width: 46; }
    #excerpt { display: none; }
    .wide.tall #excerpt { display: block; }
    .wide #advice {
        #advice-panels { layout: horizontal; height: 2fr; }
        #evidence { layout: vertical; width: 68; height: 1fr; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open_finding", priority=True),
        ("f", "try_fixes"),
        ("space", "tick"),
        ("n", "next_fix"),
        ("w", "write_patch"),
        ("a", "apply_patch"),
    ]

    def compose(self) -> ComposeResult:
        """Put the findings before their evidence."""
        yield KernelHeader()
        with Container(id="advice-panels"):
            yield Panel(FINDINGS, id="findings")
            with Container(id="evidence"):
                yield Panel(PATCH, id="patch")
                yield Panel(WHAT_IF, id="what-if")
                yield Panel(STALLS, id="stalls")
        yield Panel(PYTHON_AT_FINDING, id="excerpt")

    def place_cursor(self, view: View) -> View:
        """Start on the first fix, if no kernel has been chosen."""
        return view if view.cursor else with_fixes_in_sight(view)

    def show(self, view: View) -> None:
        """Draw the panels that have something to say. Without a large screen, at most two go beside the findings."""
        kernel = view.selected.kernel
        has_patch = current_patch(view) is not None or is_being_fixed(view)
        has_stalls = bool(kernel and kernel.stalls)
        has_what_ifs = bool(kernel and (kernel.what_ifs or "what-if" in kernel.missing))
        invites = not explain_no_fixing(view) and (view.roomy or not (has_stalls or has_what_ifs))
        self.set_class(has_patch, "with-patch")
        self.reveal("#patch", has_patch or invites)
        can_try = can_rebuild(view)
        self.reveal("#what-if", has_what_ifs or (can_try and not has_patch))
        self.reveal("#evidence", has_patch or invites or has_what_ifs or can_try or has_stalls)
        self.reveal("#stalls", has_stalls and (view.roomy or not (has_patch and has_what_ifs)))
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys, with what enter does for the selected finding. Those for a patch come first."""
        rest = {key: action for key, action in super().hints(view).items() if key != "enter"}
        change = {"t": "try a change"} if can_rebuild(view) else {}
        keys = {"enter": "its line" if view.finding and view.finding.line else "zoom", **change, **rest}
        patch = current_patch(view)
        can_fix = not (explain_no_fixing(view) or is_being_fixed(view))
        if not (patch and patch.fixes):
            return {"f": "try fixes", **keys} if can_fix else keys
        if can_fix and not is_applied(view):
            return {"space": "tick", "a": "apply", "w": "write patch", "n": "next edit", **keys}
        return {"n": "next edit", **keys}

    async def action_open_finding(self) -> None:
        """Go to the selected finding's line on the Source page. A fix's line may be the host's."""
        finding, entry = self.view.finding, self.view.selected
        if not (finding and finding.line and self.screen.focused is self.query_one("#findings")):
            raise SkipAction  # enter enlarges the panel instead
        if entry.kernel and finding.line in entry.kernel.launched_from:
            self.workbench.show(with_host_line(self.view, finding.line))
        else:
            self.set_state(replace(self.view.page_state(SourceState), line=finding.line, site=None))
        await self.workbench.action_page("source")

    def action_next_fix(self) -> None:
        """Select the next edit."""
        self.workbench.show(with_next_fix(self.view))

    def _require_idle_source(self) -> LiveSource | None:
        """Return the source, if it can try fixes on the selected target now. Otherwise say why not."""
        source = self.workbench.source
        if reason := explain_no_fixing(self.view):
            self.workbench.say(reason)
        elif self.view.status.fixing:
            self.workbench.say("Fixes are being tried. Wait for that to end, or cancel it with x.")
        elif isinstance(source, LiveSource) and source.busy:
            self.workbench.say("Wait for the work in progress to end.")
        elif isinstance(source, LiveSource) and self.workbench.require_runnable(source, self.view.selected.target):
            return source
        return None

    def _require_patch(self) -> Patch | None:
        """Return the selected run's patch, if its edits can be chosen and used. Otherwise say why not."""
        patch = current_patch(self.view)
        if self._require_idle_source() is None:
            return None
        if not (patch and patch.fixes):
            self.workbench.say("There is no edit to use. f tries fixes.")
        elif is_applied(self.view):
            self.workbench.say("The patch has been applied. r runs the program, and f looks for more fixes.")
        else:
            return patch
        return None

    async def action_try_fixes(self) -> None:
        """Say what will be run, ask for a tolerance, and try fixes on the selected target."""
        from workbench.ui.widgets.fix_dialogs import FixDialog  # the input widgets are slow to import

        source, entry, patch = self._require_idle_source(), self.view.selected, current_patch(self.view)
        if source is None:
            return

        def start(tolerance: float | None) -> None:
            if tolerance is not None:
                source.fix(entry.target, entry.run, tolerance)
                self.workbench.show(self.view)

        await self.app.push_screen(FixDialog(entry.target, patch.tolerance if patch else 0), start)

    def action_tick(self) -> None:
        """Tick or untick the selected finding's edit."""
        if current_patch(self.view) is None:
            raise SkipAction  # space marks the kernel instead
        fix, patch = self.view.finding.fix if self.view.finding else None, self._require_patch()
        if patch is None:
            return
        if fix is None:
            self.workbench.say("This finding has no edit to tick. n goes to the next that has.")
        elif not fix.is_writable:
            self.workbench.say(f"This edit has to be made by hand. {fix.left_out}")
        else:
            self.workbench.show(with_tick_toggled(self.view, patch, fix))

    async def _require_ticked_patch(self, key: str) -> Patch | None:
        """Return the patch if it holds just the ticked edits, and has been run. Otherwise offer to make it so."""
        from workbench.ui.widgets.fix_dialogs import ConfirmDialog

        patch, ticked = self._require_patch(), list_ticked_keys(self.view)
        if patch is None:
            return None
        if not ticked:
            self.workbench.say("No edit is ticked. space ticks the selected one.")
        elif needs_rebuild(self.view) or not patch.files:
            paragraphs = [
                f"gpuwb will verify and time the {plural(len(ticked), 'ticked edit')} as one patch, and run your "
                "program again with it. Your source is not changed.",
                f"Then look at the result, and press {key} again.",
            ]
            chosen = tuple(fix.key for fix in patch.fixes if fix.key in ticked)
            dialog = ConfirmDialog("Try the ticked edits first", paragraphs, "start")
            await self.app.push_screen(dialog, partial(self._rebuild_patch, patch, chosen))
        else:
            return patch
        return None

    def _rebuild_patch(self, patch: Patch, chosen: tuple[str, ...], confirmed: bool | None) -> None:
        if confirmed and (source := self._require_idle_source()):
            source.fix(self.view.selected.target, self.view.selected.run, patch.tolerance, chosen)
            self.workbench.show(self.view)

    async def action_write_patch(self) -> None:
        """Ask for a file's name, and save the patch there."""
        from workbench.session.patch_files import format_apply_command
        from workbench.ui.widgets.fix_dialogs import PatchFileDialog

        def report(path: Path | None) -> None:
            if path and patch:
                command = format_apply_command(patch.files, path)
                self.workbench.say(f"Wrote {path}. From the folder in which gpuwb was started, run: {command}")

        if patch := await self._require_ticked_patch("w"):
            await self.app.push_screen(PatchFileDialog(self.view.selected.target, patch.files), report)

    async def action_apply_patch(self) -> None:
        """Apply the patch to the user's files, after listing them and what its edits assume."""
        from workbench.ui.widgets.fix_dialogs import ConfirmDialog

        if patch := await self._require_ticked_patch("a"):
            fixes = [fix for fix in patch.fixes if fix.in_patch]
            paragraphs = ["\n".join(["This changes:", *(f"  {file.path}" for file in patch.files)])]
            if rounded := [fix for fix in fixes if fix.results == "rounded"]:
                worst = max(rounded, key=lambda fix: fix.error)
                paragraphs.append(f"Rounding changes, with a {describe_results(worst)}.")
            if assumed := dict.fromkeys(fix.assumes for fix in fixes if fix.assumes):
                paragraphs.append(f"It assumes, as held in this run, that {'; and that '.join(assumed)}.")
            dialog = ConfirmDialog(f"Apply {plural(len(fixes), 'edit')}?", paragraphs, "apply")
            await self.app.push_screen(dialog, partial(self._apply_patch, patch))

    def _apply_patch(self, patch: Patch, confirmed: bool | None) -> None:
        from workbench.session.patch_files import apply_patch

        if not confirmed:
            return
        try:
            apply_patch(patch.files)
        except WorkbenchError as error:
            self.workbench.say(f"The patch was not applied: {error}")
        else:
            self.workbench.show(with_patch_applied(self.view, patch))
            self.workbench.say(f"Changed {join_names(Path(file.path).name for file in patch.files)}.")
