"""Counting down what each task waits for, and queueing those that wait for nothing more."""

from collections import deque
from collections.abc import Iterable

from dagexec.scheduler import expansion, rules
from dagexec.scheduler.admission import Admission
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.state import RunState


class Prerequisites:
    """Passes the news of a task on to its dependants, its members and what it is a member of."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.due: deque[Node] = deque()
        """Tasks to decide on. A queue, since recursion would not survive a long cascade."""
        self.admission = Admission(state, self.due)

    def consider(self, tasks: Iterable[int]) -> int:
        """Queue those of some tasks that wait for nothing. Returns how many have not settled."""
        left = [it for it in map(self._state.nodes.__getitem__, tasks) if it.phase == "waiting"]
        self.due.extend([node for node in left if not node.waiting])
        return len(left)

    def tell_dependants(self, node: Node) -> None:
        """Tell the tasks that need one that it has settled."""
        state = self._state
        is_clean = node.phase == "succeeded" and not node.upstream_failed
        for index in node.children:
            child = state.nodes[index]
            if node.expansion is not None and child.follows == node.index:
                self._close_if_done(child)
                continue
            if not is_clean:
                self.inherit(node, child)
            child.waiting -= 1
            state.changed.add(index)
            if not child.waiting:
                self.due.append(child)

    def count_member(self, member: Node, parent: Node) -> None:
        """Tell a task, and any items that are paired with its member, that the member settled."""
        members = self._state.expansion_of(member)
        for follower in expansion.paired_items(self._state, member) if members.paired else ():
            expansion.inherit_from_pair(member, follower)
            self._count_down(follower)
        if member.is_item:
            self.admission.deactivate(member)
        members.unsettled -= 1
        members.failed += member.phase == "failed" and not rules.is_allowed_to_fail(member)
        members.include_times_of(member)
        if not members.unsettled:
            self._close_if_done(parent)

    def release_members(self, node: Node) -> None:
        """Release a task's members, and let the fan-outs that are paired with it expand."""
        children = map(self._state.nodes.__getitem__, node.children)
        followers = [child for child in children if child.follows == node.index]
        for follower in followers:
            self.inherit(node, follower)
        for each in self._state.members(node) + followers:
            if each.phase == "waiting":
                self._count_down(each)
        self._close_if_done(node)

    def wait_for_source(self, node: Node) -> bool:
        """Have a pipelined fan-out that gets no items decided on again, when its source has ended.

        If it settled first, a cleanup below it would start while the source's items still run.
        Returns False for any other task.
        """
        if node.follows is None or node.expansion is not None:
            return False
        source = self._state.nodes[node.follows]
        node.follows, node.waiting = None, 1
        self._state.changed.add(node.index)
        if source.settled:
            self.inherit(source, node)
            self._count_down(node)
        return True

    def inherit(self, parent: Node, child: Node) -> None:
        """Tell a task what went wrong at or above one of its prerequisites."""
        blocks = parent.phase == "failed" and not rules.is_allowed_to_fail(parent)
        child.blocked_by = child.blocked_by or (parent.task.id if blocks else parent.blocked_by)
        if parent.upstream_failed or rules.is_failure_for_cleanups(self._state, parent):
            child.upstream_failed = True
        if parent.skip_reason is not None and not expansion.has_alternative(
            self._state, parent, child
        ):
            expansion.inherit_skip(parent, child)
        self._state.changed.add(child.index)

    def _count_down(self, node: Node) -> None:
        node.waiting -= 1
        self._state.changed.add(node.index)
        if not node.waiting:
            self.due.append(node)

    def _close_if_done(self, node: Node) -> None:
        if node.phase != "expanded" or node.expansion is None or node.expansion.unsettled:
            return
        if node.follows is None or self._state.nodes[node.follows].settled:
            self.due.append(node)
