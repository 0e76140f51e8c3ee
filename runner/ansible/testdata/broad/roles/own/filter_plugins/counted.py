import itertools

calls = itertools.count(1)


class FilterModule:
    def filters(self):
        return {"counted": lambda _: next(calls)}
