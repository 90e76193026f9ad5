"""The browser page in which the reports are opened."""

import pytest


@pytest.fixture
def page(browser):
    """A browser page that fails the test on a script error, or on a request for anything but the report."""
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or errors.append(request.url))
    yield page
    page.close()
    assert errors == []
