from types import SimpleNamespace

from brokerlab.listeners.warning_limiter import MAY_BE_LOST, MOST, WarningLimiter


def test_a_flood_of_warnings_is_cut_short_but_hides_no_possible_loss():
    said = []
    warn = WarningLimiter(SimpleNamespace(warn=said.append))
    for number in range(3 * MOST):
        warn(f"queue {number // 2} is a stream")
    warn(f"b2: {MAY_BE_LOST}")
    assert said == [*(f"queue {n} is a stream" for n in range(MOST)), f"b2: {MAY_BE_LOST}"]
