"""What a template is given without being asked, as in llama-server."""

from datetime import date

import pytest
from support.chat import Chatter

from stretto.chat.template import CHATML

DATES = "{{ date_string }}|{{ datetime }}|{{ strftime_now('%F %R') }}|" + CHATML
SWITCHES = "{{ enable_thinking }}|{{ thinking }}|" + CHATML


def test_every_date_is_today_unless_it_is_pinned():
    days = date.today(), Chatter(DATES).prompt(), date.today()  # it may be midnight
    assert any(days[1].startswith(f"{day:%d %b %Y|%b %d %Y|%F}") for day in days[::2])
    pinned = Chatter(DATES, template_date=date(2024, 2, 9))
    assert pinned.prompt().startswith("09 Feb 2024|Feb 09 2024|2024-02-09 00:00|")
    assert pinned.prompt(chat_template_kwargs={"date_string": "Now"}).startswith("Now|Feb 09")


@pytest.mark.parametrize(
    ("flag", "asked", "shown"),
    [
        (None, {}, "True||"),  # Granite's `thinking` stays off
        (None, {"enable_thinking": False}, "False|False|"),
        (False, {}, "False|False|"),
        (True, {}, "True|True|"),
    ],
)
def test_thinking_is_on_unless_it_is_turned_off(flag, asked, shown):
    assert Chatter(SWITCHES, reasoning=flag).prompt(chat_template_kwargs=asked).startswith(shown)


def test_functions_are_defined_only_for_a_template_that_cannot_do_without():
    assert Chatter("{{ 'Tools: ' + functions }}|" + CHATML).prompt().startswith("Tools: |")
    assert Chatter("{{ functions is defined }}|" + CHATML).prompt().startswith("False|")
