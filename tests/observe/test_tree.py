from typing import NamedTuple

from hangwatch.observe.tree import ProcessTree


class Process(NamedTuple):
    pid: int
    ppid: int
    start: int = 0


def tree_of(*processes):
    return ProcessTree({process.pid: process for process in processes}, lambda p: p.ppid)


def test_a_subtree_lists_each_process_once_and_after_its_parent():
    root, child, grandchild, other = Process(1, 0), Process(2, 1), Process(3, 2), Process(4, 0)
    tree = tree_of(grandchild, other, child, root)
    assert tree.subtree([root, child]) == [root, child, grandchild]
    assert list(tree.ancestors(grandchild)) == [child, root]


def test_a_younger_process_with_the_parents_pid_is_not_the_parent():
    stranger, orphan = Process(1, 0, start=20), Process(2, 1, start=10)
    tree = tree_of(stranger, orphan)
    assert (tree.parent(orphan), tree.children(stranger)) == (None, [])


def test_a_circle_of_reused_pids_ends():
    one, two = Process(1, 2), Process(2, 1)
    tree = tree_of(one, two)
    assert (set(tree.ancestors(one)), tree.subtree([one])) == ({one, two}, [one, two])
