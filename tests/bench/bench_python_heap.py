"""Python's heap, by the measures of the other heaps of slabs."""

from bench_slab_heaps import scaling, speed
from python_heaps import shaped_python
from results import Results


class Python:
    def __str__(self):
        return "pymalloc"

    def started(self, *commands):
        # Its blocks end at 512 bytes, and the least `bytes` takes 48.
        words = (command.replace("16 1000", "48 464").split() for command in commands)
        return shaped_python(*(f"{name}({','.join(numbers)})" for name, *numbers in words))


def main():
    results = Results("Python's heap (processor time of one walk)")
    speed(results, Python())
    scaling(results, Python())
    results.finish()


if __name__ == "__main__":
    main()
