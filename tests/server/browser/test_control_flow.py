"""Approvals, skips, cached tasks and sub-workflows."""

from playwright.sync_api import expect

from tests.server.browser.pages import box, button, column, status


def test_approvals_are_answered_from_the_first_screen_by_those_who_may(visit, operator):
    run = operator.submit("""
        on_failure: continue
        tasks:
          europe: {approval: Deploy to Europe?, timeout: 4h, params: {percent: {default: 10}}}
          asia: {approval: Deploy to Asia?}
          roll: {run: "true", needs: europe}
    """)
    expect(visit(f"runs?search={run}", "vera").get_by_text("awaits approval").first).to_be_visible()
    page = visit(f"runs/{run}", "vera")
    expect(page.get_by_label("Approval of europe")).to_contain_text("Deploy to Europe?")
    expect(box(page, "europe")).to_contain_text("awaits approval")
    expect(page.locator(".attention button")).to_have_count(0)

    page = visit(f"runs/{run}", "otto")
    for task, verb in {"europe": "Approve", "asia": "Reject"}.items():
        button(page.get_by_label(f"Approval of {task}"), verb).click()
        expect(page.get_by_role("dialog", name=f"{verb} {task}?")).to_contain_text(run)
        page.get_by_label("Note").fill(f"ticket {len(task)}")
        if verb == "Approve":
            page.get_by_label("percent").fill("25")
        button(page, f"{verb} task").click()
        # The next one's buttons move up when it goes, and a click at that moment would miss.
        expect(page.get_by_label(f"Approval of {task}")).to_have_count(0)
    expect(status(page)).to_have_text("failed")
    expect(page.locator(".about")).to_contain_text("europe approved by otto: ticket 6")
    expect(page.locator(".about")).to_contain_text("asia rejected by otto: ticket 4")
    assert operator.task(run, "roll")["status"] == "succeeded"
    assert operator.read(f"/api/runs/{run}/value", task="europe")["percent"] == 25


def test_a_sub_workflow_opens_and_skips_and_cached_tasks_say_so(visit, operator, tmp_path):
    workflow = f"""
        tasks:
          build: {{run: echo {tmp_path}, cache: {{files: []}}}}
          migrate: {{call: "tests.server.browser.jobs:skip"}}
          roll:
            for_each: [web-1, web-2]
            workflow:
              tasks:
                drain: {{run: "true"}}
                upgrade: {{run: echo upgraded, value: stdout, needs: drain}}
    """
    operator.finish(workflow)
    page = visit(f"runs/{operator.finish(workflow)}?view=tasks")
    expect(column(page.get_by_role("row", name="build"), "Status")).to_have_text("cached")
    expect(page.get_by_role("row", name="migrate")).to_contain_text("no migration is pending")

    page.get_by_role("link", name="Graph").click()
    expect(box(page, "roll")).to_contain_text("2 succeeded")
    box(page, "roll").click()
    page.get_by_role("link", name="2 items").click()
    page.get_by_role("link", name="roll[1] web-2").click()
    expect(page.locator(".value pre")).to_contain_text('"upgrade": "upgraded"')
    page.get_by_role("link", name="Open sub-workflow").click()
    expect(page.locator(".view .tools")).to_contain_text("roll[1] web-2")
    expect(page.locator(".box .name")).to_have_text(["drain", "upgrade"])
    box(page, "upgrade").click()
    expect(page.locator("aside h2")).to_have_text("roll[1]/upgrade")
    expect(page.locator("aside dl")).to_contain_text("web-2")
    page.get_by_role("link", name="Whole run").click()
    expect(box(page, "roll")).to_be_visible()
