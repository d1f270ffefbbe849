"""Which process a verdict names, where the last tree was read as the kill took place."""

from htmedic.pool.nodes import Run
from htmedic.views.trouble import _growing
from htmedic_protocol.messages import Process, Tree

LIMIT_KIB = 224 * 1024


def tree(time_s, **sizes_mb):
    processes = [Process(ord(name), 1, 0, "R", 0, 0, mb * 1024, 1, 0, name) for name, mb in sizes_mb.items()]
    return Tree(1, round(time_s * 1000), len(processes), b""), processes


def culprit(*trees):
    run = Run("node", 1, 0, 0, 0)
    run.closed = 10.01
    return _growing(run, list(trees), LIMIT_KIB, steady=False)


def test_a_tree_of_a_dying_process_gives_way_to_the_one_before():
    assert culprit(tree(5, a=140, b=5), tree(9, a=140, b=71), tree(10, b=0)).command == "b"


def test_so_does_one_that_the_killed_process_has_just_left():
    assert culprit(tree(5, s=1, b=75), tree(9, s=1, b=210), tree(10, s=1)).command == "b"


def test_it_does_not_give_way_to_an_earlier_stage():
    assert culprit(tree(5, a=210), tree(10, b=0)) is None
    assert culprit(tree(9, s=1, a=210), tree(9.85, s=1)) is None
