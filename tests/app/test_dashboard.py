"""The dashboard in a real browser, and the endpoints for monitoring."""

import json
import os

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from rig.clips import SAMPLE
from rig.processes import free_port, get, listens, run, wait_for
from rig.rtsp import PASSWORD

MARKUP = '<img src=x onerror="document.title=1"> & co'


@pytest.fixture
def page(program):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        expect.set_options(timeout=60_000)
        yield browser.new_page(viewport={"width": 1340, "height": 900})
        browser.close()


def test_the_page_shows_cameras_as_text_with_a_plot_and_a_preview(
    server, service, rtsp, clip, page, tmp_path
):
    port = free_port()
    service.run("source", "add", MARKUP, rtsp.play(clip))
    service.run("source", "add", "locked", rtsp.url(password="wr0ng"))
    service.start("work"), service.collect(), service.start("produce", "--log-json")
    service.start("dashboard", "--port", port, env=os.environ | {"EYESTREAM_TOKEN": "let me in"})
    wait_for(lambda: listens(port))
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(f"http://127.0.0.1:{port}/?token=let+me+in")

    working, locked = page.locator("article").nth(0), page.locator("article").nth(1)
    expect(working.locator("h3")).to_have_text(MARKUP)
    expect(working.locator(".state")).to_have_text("running")
    expect(locked.locator(".error")).to_contain_text("wrong user or password")
    expect(page.locator("#workers tr")).to_have_count(1)
    coloured = """canvas => canvas.getContext("2d").getImageData(0, 0, 800, 330).data
        .filter((value, i, all) => i % 4 == 0 && value - all[i + 2] > 100).length"""
    wait_for(lambda: working.locator("canvas").evaluate(coloured) > 1500, "the right eye's line")
    assert not server.client.keys("*:preview:*")
    working.get_by_role("button", name="Preview").click()
    expect(working.locator("img")).to_have_js_property("naturalWidth", 640)
    page.screenshot(path=tmp_path / "dashboard.png")

    assert page.title() == "eyestream" and "token" not in page.url and not complaints
    assert all(url.removeprefix("blob:").startswith(f"http://127.0.0.1:{port}/") for url in asked)
    metrics = get(port, "/metrics", Authorization="Bearer let me in")[1]
    up = next(f for f in text_string_to_metric_families(metrics) if f.name == "eyestream_source_up")
    assert {s.labels["source"]: s.value for s in up.samples} == {MARKUP: 1, "locked": 0}
    shown = page.content() + metrics + service.logs + json.dumps(service.status())
    assert PASSWORD[:4] not in shown and "wr0ng" not in shown
    assert all(json.loads(line)["message"] for line in service.programs[2].log.splitlines())

    server.kill()
    expect(page.locator("#trouble")).to_contain_text("cannot reach Redis")


def test_who_may_see_the_dashboard(service):
    exposed = service.run("dashboard", "--host", "0.0.0.0")
    assert exposed.returncode == 2 and "token" in exposed.stderr
    local, guarded = free_port(), free_port()
    service.start("dashboard", "--port", local)
    service.start("dashboard", "--port", guarded, "--token", "abc")
    wait_for(lambda: listens(local) and listens(guarded))
    assert get(local, "/status")[0] == 200
    assert get(local, "/status", Host="elsewhere.example")[0] == 403
    for path in ("/", "/status", "/preview?source=a", "/metrics", "/?token=abd"):
        assert get(guarded, path, Authorization="Bearer abd")[0] == 401
    assert get(guarded, "/status", Authorization="Bearer abc")[0] == 200
    assert "in use" in run("dashboard", "--port", local, "--redis", service.url).stderr


def test_a_role_is_healthy_but_not_ready_while_redis_is_down(server, service):
    port = free_port()
    service.start("produce", SAMPLE, "--monitor", port)
    wait_for(lambda: listens(port) and "eyestream_backlog_runs 2.0" in get(port, "/metrics")[1])
    assert get(port, "/readyz")[0] == 200
    assert get(port, "/metrics", Host="elsewhere.example")[0] == 403
    server.kill()
    assert (get(port, "/healthz")[0], get(port, "/readyz")[0]) == (200, 503)
