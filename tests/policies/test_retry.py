import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_harness.core.failure import Failure
from cordis_harness.policies.retry import RetryBudget, with_retries
from tests.policies.scripted import new_call, outcome, plugin
from tests.support.virtual_time import now, on_fake_clock


def retrying(*, idempotent, spare_replica=False):
    return with_retries(
        plugin,
        idempotent=idempotent,
        budget=RetryBudget(),
        has_untried_replica=lambda call: spare_replica,
        clock=now,
        random=lambda: 1.0,
    )


@pytest.mark.parametrize(
    ("ending", "attempts_if_idempotent", "attempts_otherwise"),
    [("unreachable", 3, 3), ("busy", 3, 3), ("failed", 3, 1), ("lost", 3, 1), ("refused", 1, 1)],
)
@on_fake_clock
async def test_only_what_is_safe_is_retried(ending, attempts_if_idempotent, attempts_otherwise):
    for idempotent, attempts in ((True, attempts_if_idempotent), (False, attempts_otherwise)):
        call = new_call(ending, retry_count=2)
        assert await outcome(retrying(idempotent=idempotent), call) == ending
        assert call.attempts == attempts


@pytest.mark.parametrize(("spare_replica", "waited"), [(False, 0.025 + 0.05), (True, 0)])
@on_fake_clock
async def test_it_backs_off_unless_another_replica_is_untried(spare_replica, waited):
    call = new_call("failed", "failed", "ok", retry_count=2)
    assert await outcome(retrying(idempotent=True, spare_replica=spare_replica), call) == "ok"
    assert now() - call.started == pytest.approx(waited)


@on_fake_clock
async def test_no_wait_passes_the_deadline():
    call = new_call("failed", retry_count=100, timeout_s=0.2)
    assert await outcome(retrying(idempotent=True), call) == "failed"
    assert (call.attempts, now() < call.deadline) == (4, True)


@on_fake_clock
async def test_an_attempt_that_may_have_run_is_not_hidden_by_a_later_one():
    with pytest.raises(Failure) as caught:
        await retrying(idempotent=True)(new_call("lost", "unreachable", retry_count=2))
    assert caught.value.maybe_executed


@on_fake_clock
async def test_an_outage_adds_only_the_budget_to_the_load():
    service = retrying(idempotent=True, spare_replica=True)
    calls = [new_call("failed", retry_count=2) for _ in range(1000)]
    for call in calls:
        await outcome(service, call)
    assert sum(call.attempts for call in calls) == 1000 + 200 + 100


@given(st.lists(st.tuples(st.floats(0, 6), st.integers(0, 200), st.integers(0, 200)), max_size=30))
def test_the_budget_is_kept_in_every_window_and_comes_back(bursts):
    budget, clock, history = RetryBudget(), 100.0, []
    for gap, calls, wanted in bursts:
        clock += gap
        for _ in range(calls):
            budget.earn(clock)
        granted = sum(budget.try_spend(clock) for _ in range(wanted))
        history.append((clock, calls, granted))
        if granted:
            spent = sum(retries for at, _, retries in history if at > clock - 10)
            assert spent <= 100 + 0.2 * sum(made for at, made, _ in history if at >= clock - 11)
    assert sum(budget.try_spend(clock + 12) for _ in range(200)) == 100
