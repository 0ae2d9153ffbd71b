"""A template's search that has found what it sought stops there, and renders the same."""

import pytest

from stretto.chat.template import ChatTemplate


class Flag:
    """Set from its third reading on."""

    readings = 0

    @property
    def is_set(self):
        self.readings += 1
        return self.readings > 2


def rendered(body, **variables):
    source = "{% for i in range(6) %}" + body + "{% endfor %}."
    return ChatTemplate(source, "", "").render(variables)


@pytest.mark.parametrize(
    "body",
    [
        "{% if not flag.is_set %}{{ i }}{% endif %}",
        "{% if flag.is_set %}{% elif i == 9 %}x{% else %}{{ i }}{% endif %}",
    ],
)
def test_a_finished_search_reads_no_further(body):
    flag = Flag()
    assert (rendered(body, flag=flag), flag.readings) == ("01.", 3)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("{% if not loop.first %}{{ i }}{% endif %}", "12345."),
        ("{% if not i.real %}a{% endif %}{{ i }}", "a012345."),
        ("{% if i.real %}{% else %}a{% endif %}", "a."),
        ("{% if not flag.is_set %}a{% else %}{{ i }}{% endif %}", "aa2345."),
        ("{% if flag.is_set %}{{ i }}{% endif %}", "2345."),
    ],
)
def test_a_loop_with_more_to_do_goes_on(body, expected):
    assert rendered(body, flag=Flag()) == expected
