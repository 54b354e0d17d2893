"""Every code that the judge can give has words."""

import pytest

from hangwatch.explain.decisions import decision_text
from hangwatch.explain.waits import wait_text
from hangwatch.judge.decision import Decision, Reason, spare
from hangwatch.judge.waits.model import Form, Wait
from hangwatch.libraries.rules import Kind


def test_each_form_of_wait_has_words_of_its_own():
    texts = {wait_text(Wait(Kind.UNKNOWN, form, "/path", ("a call",))) for form in Form}
    assert len(texts) == len(Form)


@pytest.mark.parametrize("reason", Reason)
def test_each_reason_has_words(reason):
    text = decision_text(spare(reason, ("one", "two")))
    assert text.startswith("one" if reason is Reason.HUB_DECIDED else "not ended: ")
    assert "{" not in text


def test_a_decision_says_whether_the_ending_is_over():
    decision = Decision(True, Reason.STALL_POLICY, "kill")
    assert decision_text(decision) == "ending: --on-stall is kill"
    assert decision_text(decision, is_done=True) == "ended: --on-stall is kill"


def test_braces_in_a_jobs_path_stay_text():
    assert wait_text(Wait(Kind.POLL, Form.POLLS_PRESENT, "/{0.x}")) == "a loop that polls /{0.x}"
