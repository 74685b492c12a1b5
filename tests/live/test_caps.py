from datetime import date

import pytest

from cqa_runtime import Dispatcher, Policy, Router
from support import users_of

BREAD = "Why does my sourdough loaf stay flat?"


@pytest.fixture(scope="module")
def router(router_home):
    return Router(router_home / "model")


def test_a_weekly_cap_holds_in_any_seven_days_running(router, tmp_path):
    def gets_the_best(day):
        policy = Policy(top_k=1, weekly_cap=2, day=date(2025, 9, day))
        routing = Dispatcher(router, ledger=tmp_path / "l").route({"id": f"q{day}", "title": BREAD}, policy)
        return users_of(routing) == ["ryeowl"]

    assert [day for day in (6, 7, 8, 12, 13, 14, 15, 1) if gets_the_best(day)] == [6, 7, 13, 14]
