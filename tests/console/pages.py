"""What the tests of the console's pages share."""

MARKUP = "<img src=x onerror=alert(1)>&amp;\"'#?"


def card(page, title):
    return page.locator(".card", has=page.locator("h2", has_text=title))
