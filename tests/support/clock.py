class Clock:
    """A clock that moves only when told."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def play(self, items_by_time):
        for self.now, item in items_by_time.items():
            yield item
