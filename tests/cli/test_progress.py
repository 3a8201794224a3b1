from workbench.cli.headless import _ProgressDisplay


def test_a_message_never_splits_a_line_of_the_programs_output(capsys):
    display = _ProgressDisplay()
    display.write_output("loss")
    display.write_line("Timing step")
    display.write_output(" 0.25\nlast")
    display.write_line("Saving")
    display.finish()
    assert capsys.readouterr().err == "loss 0.25\nTiming step\nlast\nSaving\n"
