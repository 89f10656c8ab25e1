import sys
from unittest import mock

from rich import console

from upslope.training.progress import Progress


def test_a_notebook_gets_one_output_that_is_updated_in_place_with_text_escaped(monkeypatch):
    notebook = mock.Mock()
    monkeypatch.setitem(sys.modules, "IPython.display", notebook)
    monkeypatch.setattr(console, "_is_jupyter", lambda: True)
    progress = Progress(shown=True)
    progress.show(1, 1, "first")
    progress.show(2, 2, "<b>second")
    notebook.display.assert_called_once()
    [update] = notebook.display.return_value.update.call_args_list
    assert update.args[0]["text/html"] == '<progress value="2" max="2"></progress> <code>&lt;b&gt;second</code>'
