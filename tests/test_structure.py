from graphlib import TopologicalSorter

import pytest


def test_no_files_import_each_other():
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("ferryman", cache_dir=None)
    # The top package only names the verbs, for type checkers.
    modules = graph.modules - {"ferryman"}
    imports = {each: graph.find_modules_directly_imported_by(each) & modules for each in modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(modules)
