"""An election of your own: no gateway sleeps, and a sensor follows the first that it hears."""

from brokerlab import Algorithm, Duration, Gateway, Sensor


class FirstHeard(Algorithm):
    period: Duration = 0.2  # Annotated attributes are the `options`.
    missed: int = 3

    def gateway(self, name, random):
        return Caller(name, random, self)

    def sensor(self, name, random):
        return Follower(name, random, self)


class Caller(Gateway):
    awake = True

    def start(self):
        self.send("*sensors", "hello")
        self.after(self.options.period, "start")


class Follower(Sensor):
    def on_hello(self, gateway):
        if self.leader in (None, gateway):
            self.follow(gateway)
            self.after(self.options.period * (self.options.missed + 0.5), "give_up")

    def give_up(self):
        self.follow(None)
