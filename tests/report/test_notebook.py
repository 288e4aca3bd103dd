from xml.etree import ElementTree

import numpy as np

from signbit import Model
from signbit.graph import INPUT, Draft, Tensor, ops


def test_a_notebook_shows_the_summary_with_names_as_text():
    name, draft = "<script>alert(1)</script> & $x$", Draft(Tensor((4,)))
    bits = draft.add("sign", ops.Threshold.sign(4), INPUT)
    graph = draft.finish(draft.add(name, ops.Conv(np.ones((2, 4, 1, 1), bool)), bits))
    model = Model(graph.labelled(["<b>", "</table>"]), 1)
    page = ElementTree.fromstring(model._repr_html_())
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    assert rows[2] == [name, "Dense", model.kernels()[name], "bit x bit", "yes", "8", "8"]
    assert "labels: '<b>', '</table>'" in [line.text for line in page]
    assert repr(model) == "<signbit.Model: float32 (4,) to float32 (2,), in 2 ops>"
