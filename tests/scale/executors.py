"""An executor whose tasks run only when a test says so."""

from concurrent.futures import Executor, Future


class OnDemand(Executor):
    """Runs nothing until a result is awaited, and then the tasks that `choose` picks of those that
    are waiting, by default the oldest."""

    def __init__(self, choose=lambda waiting: waiting[:1]):
        self.choose, self.calls, self.ran = choose, {}, 0

    @property
    def waiting(self):
        return [future for future in self.calls if not future.done()]

    def submit(self, function, *arguments):
        future = _Awaited(self.run_some)
        self.calls[future] = function, arguments
        return future

    def run_some(self):
        for future in self.choose(self.waiting):
            function, arguments = self.calls[future]
            self.ran += 1
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)


class _Awaited(Future):
    def __init__(self, run_some):
        super().__init__()
        self.run_some = run_some

    def exception(self):
        while not self.done():
            self.run_some()
        return super().exception()

    def result(self):
        self.exception()
        return super().result()
