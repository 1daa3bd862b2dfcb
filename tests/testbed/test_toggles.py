from brokerlab.testbed.host.processes import wait_until
from brokerlab.testbed.host.toggles import Toggle


class Program:
    is_up, is_on = True, False

    def tell(self, is_on):
        if self.is_up:
            self.is_on = is_on
        return self.is_up


def test_a_program_that_was_down_is_told_when_it_is_back():
    program, unheard = Program(), []
    toggle = Toggle(program.tell, lambda: unheard.append(1), is_forgotten=True)
    first, second = toggle.hold(), toggle.hold()
    first()
    assert program.is_on
    program.is_on = False  # It has restarted.
    wait_until(lambda: program.is_on, "it to be told again", 30)
    program.is_up = False
    second()
    assert program.is_on and toggle.is_yet_to_clear
    program.is_up = True
    wait_until(lambda: not toggle.is_yet_to_clear, "it to be told of the heal", 30)
    assert not program.is_on and not unheard
    program.is_up = False
    toggle.hold()()
    toggle.close()
    assert len(unheard) == 1
